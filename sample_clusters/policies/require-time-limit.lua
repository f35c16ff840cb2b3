-- Every job states a time limit, which lets short work fill the gaps before bookings.

local function refuse()
  slurm.log_user("Every job needs a time limit, such as --time 2:00:00.")
  return slurm.ESLURM_MISSING_TIME_LIMIT
end

function slurm_job_submit(job_desc, part_list, submit_uid)
  if job_desc.kind == "job" and job_desc.time_limit >= slurm.NO_VAL then return refuse() end
  return slurm.SUCCESS
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
  if job_desc.time_limit == slurm.INFINITE then return refuse() end
  return slurm.SUCCESS
end
