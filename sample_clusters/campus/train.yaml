# Runs in the lab if a GPU is free now, and otherwise goes to Slurm.
name: train
partition: lab,campus
gpus: 1
cpus: 4
mem: 16G
time: 4h
command: echo "training on $WORKBENCH_HOST with GPU $CUDA_VISIBLE_DEVICES"
