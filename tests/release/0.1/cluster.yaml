name: lab
state_dir: state
policy: job_submit.lua
gpu_spelling: gres:gpu
retention: 30d
notify: {command: [./tell], timeout: 10s}
shared_disk: false
ssh: {user: lab, identity_file: key, known_hosts: known_hosts, config: ssh_config}
hosts:
  - gpu[1-2]
  - name: big
    transport: openssh
    address: big.example.org
    port: 2222
    user: lab
    ssh: {identity_file: other_key}
    cpus: 32
    mem: 120G
    gpus: 4
    gpu_mem: 24G
    work_dir: /scratch/workbench
    attributes: {rack: a}
    reserved: {monitoring: {cpus: 0.5, mem: 512M, gpus: 1}}
partitions:
  batch: {hosts: ["gpu[1-2]", big], default: true, default_time: 1h, max_time: 24h}
  campus:
    slurm:
      login: login.example.org
      port: 22
      user: lab
      ssh: {identity_file: campus_key}
      partition: gpu
      account: vision
      qos: normal
      options: [--mail-type=FAIL]
      poll: 30s
      work_dir: /scratch/workbench
      python: python3
roles:
  vision: {weight: 2, max: {cpus: 16, mem: 64G, gpus: 8}, members: [ops]}
access:
  group: lab
  owner: ops
  admins: [ops]
  run_as: submitter
  socket: /srv/lab/controller.sock
  max_booking: 3d
  max_services: {cpus: 2, mem: 4G, gpus: 0}
scheduling:
  order: fair
  backfilling: aggressive
  assumed_time: 24h
  preemption: true
  suspension: all
  suspend_rate: 200
  resume_rate: 200
  suspendresume_exclusion: local
  threshold_factor: 1
  checkpoint_time: 60s
  migration: true
  migration_bandwidth: 1000
  shutdown_time: 10s
  enactment_overhead: 0s
  transfer: unicast
  transfer_bandwidth: 1000
  transfer_cache: 2G
