# A lab's own hosts, with the campus Slurm cluster for what they cannot take.
name: campus
shared_disk: false

hosts:
  - gpu[1-2]

partitions:
  lab:
    hosts: ["gpu[1-2]"]
    default: true
  campus:
    max_time: 2d
    slurm:
      login: login.example.org
      partition: gpu
      account: vision
      options: [--qos=normal]
