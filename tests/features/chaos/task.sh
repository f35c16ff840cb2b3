# Every task and instance of the chaos run: MARKS NAME CPUS BEATS. It beats ten times a second, for ever if BEATS is -1.
exec 8>>"$1" 9<> <(:)
marks=$1 name=$2 kind=${2%-*} cpus=$3 beats=$4 LC_ALL=C
shopt -s nullglob
# Slurm's nodes go by the name of their login node, whose disk they share.
mark() {
    echo "$1 ${WORKBENCH_HOST/node?/n5} $kind $WORKBENCH_JOB_ID $WORKBENCH_TASK_INDEX $WORKBENCH_ATTEMPT $cpus ${*:2}" >&8
}
fail() {
    mark failed
    exit 1
}
read_files() {
    local digest package files=(in/* made/* set/*)
    ((${#files[@]})) && read -r digest _ < <(sha256sum "${files[@]}" | sha256sum)
    [ "$kind" = environment ] && package=$(python -c 'import tiny; print(tiny.VERSION)' 2>&1 | tail -1 | tr ' =' __)
    [ -d "$WORKBENCH_SANDBOX" ] || fail
    mark read "files=$digest$package"
}
trap 'mark continued' CONT
trap 'mark saved; exit 0' USR1
if [ "$kind" = stubborn ] || [ "$kind" = container ]; then
    trap '' TERM
    (setsid sleep 3600 &)
else
    trap 'mark stopped; exit 143' TERM
fi
for variable in ${!TOKEN*}; do secrets+=${!variable}; done
mark start "name=$name" "uid=$UID" "secrets=$secrets" "devices=$CUDA_VISIBLE_DEVICES"
[ -e /run/bad ] && fail
read_files
case $kind in
container) [ -e /tiny ] || mark uncontained ;;
greedy) printf -v ballast %40000000s ;;
server) python3 -m http.server -b 127.0.0.1 "$PORT" 2>/dev/null & ;;
shell) sed -u -e "w ${marks%/*}/keys/$name" -e 's/^/got /; /end/q' <&0 & typing=$! ;;
esac
while ((beats-- != 0)); do
    read -r -t 0.1 -u 9
    mark beat
    [ -z "$typing" ] || kill -0 "$typing" 2>/dev/null || break
done
[ -d set ] && read_files
[ "$kind" != producer ] || cp -r in made || fail
mark done
