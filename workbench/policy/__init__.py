"""Run Slurm's `job_submit.lua`, in a process of its own."""
