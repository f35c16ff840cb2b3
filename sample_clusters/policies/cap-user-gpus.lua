-- No user has more than MOST_GPUS in jobs, waiting or running, and reservations together.
-- To let extra jobs wait instead of refusing them, use `roles: {NAME: {max: {gpus: N}}}` in the cluster file.

local MOST_GPUS = 4

local function stated(number, otherwise)
  if number == nil or number == slurm.NO_VAL or number == slurm.NO_VAL16 then return otherwise end
  return number
end

-- Reads gpu, gres:gpu:2 and gres/gpu:a100:2 alike.
local function count(tres)
  local total = 0
  for rest in (tres or ""):gmatch("gpu([^,]*)") do total = total + (tonumber(rest:match("[:=](%d+)$")) or 1) end
  return total
end

-- How many tasks of an array such as 0-99:2%8 may run at once.
local function at_once(array)
  if array == nil then return 1 end
  local tasks = 0
  for range in array:gsub("%%.*", ""):gmatch("[^,]+") do
    local first, last, step = range:match("(%d+)%-?(%d*):?(%d*)")
    tasks = tasks + math.floor(((tonumber(last) or first) - first) / (tonumber(step) or 1)) + 1
  end
  return math.min(tasks, tonumber(array:match("%%(%d+)")) or tasks)
end

local function gpus_of(job)
  local nodes = stated(job.min_nodes, 1)
  local tasks = stated(job.num_tasks, nodes * stated(job.ntasks_per_node, 1))
  local each_node = math.max(count(job.tres_per_node), count(job.tres_per_socket))
  return math.max(each_node * nodes, count(job.tres_per_job), count(job.tres_per_task) * tasks) * at_once(job.array_inx)
end

local function check(uid, wanted, except_job)
  if wanted == 0 then return slurm.SUCCESS end
  local held = 0
  for _, records in ipairs({ slurm.jobs, slurm.reservations }) do
    for _, other in pairs(records) do
      -- A job in a reservation uses GPUs that are counted already.
      if other.user_id == uid and other.job_id ~= except_job and not other.reservation then
        held = held + gpus_of(other)
      end
    end
  end
  if held + wanted <= MOST_GPUS then return slurm.SUCCESS end
  slurm.log_user("You have %d GPUs and ask for %d more. The most is %d.", held, wanted, MOST_GPUS)
  return slurm.ESLURM_ACCOUNTING_POLICY
end

function slurm_job_submit(job_desc, part_list, submit_uid)
  if job_desc.reservation then return slurm.SUCCESS end
  return check(submit_uid, gpus_of(job_desc))
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
  local grows = job_desc.tres_per_node or stated(job_desc.min_nodes) or job_desc.reservation == ""
  if not grows or (job_rec.reservation and job_desc.reservation ~= "") then return slurm.SUCCESS end
  local changed = {
    tres_per_node = job_desc.tres_per_node or job_rec.tres_per_node,
    min_nodes = stated(job_desc.min_nodes, job_rec.min_nodes),
    array_inx = job_rec.array_inx,
  }
  return check(job_rec.user_id, gpus_of(changed), job_rec.job_id)
end
