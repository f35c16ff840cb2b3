# More work than there are GPUs. On a simulated host, each task takes 20 to 60 seconds.
name: sweep
command: python3 train.py --seed "$WORKBENCH_TASK_INDEX"
array: 1-2000
cpus: 4
mem: 16G
gpus: 1
time: 10m
role: vision
