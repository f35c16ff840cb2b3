# A gang on eight of the largest hosts. On a simulated host, `sleep` sets how long a task takes.
name: pretrain
command: sleep 5m
nodes: 8
cpus: 64
mem: 512G
gpus: 8
time: 10m
role: vision
