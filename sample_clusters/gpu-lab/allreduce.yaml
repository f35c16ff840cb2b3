# A gang of two hosts that meet through torch.distributed.
name: allreduce
command: [python3, allreduce.py]
nodes: 2
time: 10m
# setup: source ~/venvs/ml/bin/activate
stage: allreduce.py
