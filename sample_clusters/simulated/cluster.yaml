# 200 hosts that do not exist. Jobs are scheduled as on real ones, but nothing runs and nothing is connected to.
#
#   workbench -c cluster.yaml submit sweep.yaml
#   workbench -c cluster.yaml
name: simulated
hosts:
  - {name: "cpu[001-120]", transport: simulated, cpus: 32, mem: 128G, attributes: {rack: a}}
  - {name: "mem[01-16]", transport: simulated, cpus: 64, mem: 1024G, attributes: {rack: b}}
  - {name: "gpu[01-48]", transport: simulated, cpus: 32, mem: 256G, gpus: 4, gpu_mem: 24G, attributes: {rack: c, gpu_model: L4}}
  - {name: "big[01-16]", transport: simulated, cpus: 96, mem: 768G, gpus: 8, gpu_mem: 80G, attributes: {rack: d, gpu_model: A100}}
roles:
  vision: {weight: 2}
  genomics: {max: {cpus: 2000}}
