# Eight estimates of pi, four at a time. `run` collects them as 0/pi.txt to 7/pi.txt.
name: pi
command: [python3, pi.py, 200000]
array: 0-7%4
cpus: 0.5
mem: 256M
time: 5m
stage: pi.py
collect: pi.txt
