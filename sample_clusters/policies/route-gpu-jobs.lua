-- Work that asks for GPUs and names no partition goes to the GPU partition. Other work stays out of it.

local GPU_PARTITION = "gpu"

local function wants_gpus(job)
  for _, field in ipairs({ "tres_per_node", "tres_per_job", "tres_per_task", "tres_per_socket" }) do
    if (job[field] or ""):find("gpu") then return true end
  end
  return false
end

local function refuse()
  slurm.log_user("Partition %s is for work that asks for GPUs.", GPU_PARTITION)
  return slurm.ESLURM_INVALID_GRES
end

function slurm_job_submit(job_desc, part_list, submit_uid)
  if not wants_gpus(job_desc) then
    if job_desc.partition == GPU_PARTITION then return refuse() end
  elseif job_desc.partition == nil and part_list[GPU_PARTITION] then
    job_desc.partition = GPU_PARTITION
    slurm.log_user("This asks for GPUs, so it goes to partition %s.", GPU_PARTITION)
  end
  return slurm.SUCCESS
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
  if job_desc.partition == GPU_PARTITION and not (wants_gpus(job_desc) or wants_gpus(job_rec)) then return refuse() end
  return slurm.SUCCESS
end
