name: lab
state_dir: state
policy: job_submit.lua
gpu_spelling: gres:gpu
retention: 30d
notify: {command: [./tell], timeout: 10s}
shared_disk: false
history: 365d
gpu_ids: uuid
outside_gpu_use: {ignore_below: 512M, ignore: [Xorg]}
idle_gpus: {warn_after: 1h, stop_after: off}
health_check: {command: test -d /scratch, every: 5m, timeout: 60s}
notices:
  - {to: "json://monitor.example.org/hook", events: [host.*, lease.at_risk]}
member_notices: {mail: "mailtos://smtp.example.org?from=lab@example.org", domains: [example.org], schemes: [slack]}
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
    container: podman
    attributes: {rack: a}
    reserved: {monitoring: {cpus: 0.5, mem: 512M, gpus: 1}}
partitions:
  batch:
    hosts: ["gpu[1-2]", big]
    default: true
    default_time: 1h
    max_time: 24h
    default_mem_per_cpu: 2G
    default_account: vision
    default_qos: normal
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
  "*": {max: {gpus: 8}}
  vision: {weight: 2, max: {cpus: 16, mem: 64G, gpus: 8}, members: [ops]}
access:
  group: lab
  owner: ops
  admins: [ops]
  run_as: submitter
  socket: /srv/lab/controller.sock
  max_booking: 3d
  booking_horizon: 30d
  max_booked: 14d
  max_waiting: 10000
  max_staged: 200G
  max_services: {cpus: 2, mem: 4G, gpus: 0}
scheduling:
  order: fair
  fair_share_half_life: 7d
  shortest_first: true
  max_wait: 2d
  placement: pack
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
