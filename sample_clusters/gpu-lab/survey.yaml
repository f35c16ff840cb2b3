# Says what one host has. Choose the host with --host.
name: survey
command: |
  uname -a
  nvidia-smi -L 2>/dev/null || echo "no NVIDIA driver"
time: 1m
