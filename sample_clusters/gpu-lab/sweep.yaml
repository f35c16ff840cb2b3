# Six seeds, three at a time. Each task's model is collected into a folder named by its index.
name: sweep
command: python3 train.py --epochs 10 --seed "$WORKBENCH_TASK_INDEX"
array: 1-6%3
mem: 512M
time: 30m
retries: 1
stage: train.py
collect: out/*.json
