# Fails on its first attempt and succeeds on the second.
name: flaky
command: |
  echo "attempt $WORKBENCH_ATTEMPT"
  test "$WORKBENCH_ATTEMPT" -ge 2
retries: 2
time: 1m
