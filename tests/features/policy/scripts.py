def policy(submit="", modify="", top=""):
    """A script whose top is line 1, whose submit hook's body is line 3 and whose modify hook's body is line 6."""
    return (
        f"{top}\nfunction slurm_job_submit(job_desc, part_list, submit_uid)\n{submit}\nend\n"
        f"function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)\n{modify}\nend\n"
    )
