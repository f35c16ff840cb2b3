# A command that is one string runs in a shell.
name: hello
command: echo "Hello from job $WORKBENCH_JOB_ID on $WORKBENCH_HOST"
time: 1m
