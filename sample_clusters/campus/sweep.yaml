# One Slurm array of 200 tasks, 50 at a time.
name: sweep
partition: campus
array: 0-199%50
time: 20m
command: echo "trial $WORKBENCH_TASK_INDEX" > result.txt
collect: result.txt
