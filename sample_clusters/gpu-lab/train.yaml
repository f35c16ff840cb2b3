# Carries train.py to a host and brings the model back.
name: train
command: [python3, train.py, --epochs, 20]
cpus: 1
mem: 512M
time: 30m
role: vision
# setup: source ~/venvs/ml/bin/activate
env:
  PYTHONUNBUFFERED: 1
stage: train.py
collect: out/*.json
