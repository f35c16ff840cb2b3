# Every task and instance of the chaos run: MARKS KIND CPUS BEATS. It beats ten times a second, for ever if BEATS is -1.
exec 8>>"$1" 9<> <(:)
kind=$2 cpus=$3 beats=$4
mark() {
    echo "$1 $WORKBENCH_HOST $kind $WORKBENCH_JOB_ID $WORKBENCH_TASK_INDEX $WORKBENCH_ATTEMPT $cpus" >&8
}
trap 'mark continued' CONT
trap 'mark saved; exit 0' USR1
if [ "$kind" = stubborn ]; then
    trap '' TERM
    (setsid sleep 3600 &)
else
    trap 'mark stopped; exit 143' TERM
fi
mark start
while ((beats-- != 0)); do
    read -r -t 0.1 -u 9
    mark beat
done
mark done
