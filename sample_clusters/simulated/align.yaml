# CPU work that runs into its role's cap.
name: align
command: ./align "sample-$WORKBENCH_TASK_INDEX"
array: 1-5000
cpus: 8
mem: 24G
time: 5m
role: genomics
