# Five hosts reached over SSH, with no shared disk. Put in your own hosts, then from this folder:
#   workbench -c cluster.yaml doctor
#   workbench -c cluster.yaml run train.yaml
name: gpu-lab
shared_disk: false

ssh:
  user: lab
  identity_file: ~/.ssh/id_ed25519

hosts:
  - gpu[1-4]                  # Names that ssh knows. Their resources are discovered.
  - name: big
    address: big.example.org
    port: 2222
    cpus: 32                  # A stated figure overrides the discovered one.
    mem: 120G
    gpus: 4
    work_dir: /scratch/workbench
    attributes: {rack: a}

partitions:
  batch: {hosts: ["gpu[1-4]", big], default: true, max_time: 24h}
  long: {hosts: [big], default_time: 2d, max_time: 7d}

roles:
  vision: {weight: 2}
