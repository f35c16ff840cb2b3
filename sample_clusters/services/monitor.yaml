# One instance on every host. From this folder:
#   workbench -c ../laptop/cluster.yaml service apply monitor.yaml
#   workbench -c ../laptop/cluster.yaml logs monitor -f
id: /monitor
instances: "*"
cmd: exec python3 monitor.py
stage: monitor.py
cpus: 0.05
mem: 64M
ports: []
health_checks:
  - protocol: COMMAND
    command: {value: 'test -n "$(find latest.txt -mmin -1)"'}
    delay: 1s
    interval: 5s
    grace_period: 30s
