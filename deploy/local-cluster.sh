#!/usr/bin/env bash
# Usage: local-cluster.sh WORKERS [THREADS]
# Starts a server and WORKERS workers with THREADS threads each (default 1) on loopback, from the
# release build. Prints the URL for --server once all workers have registered, and runs until it is
# terminated. Logs go to stderr, SPARSEVEIL_EDGE_* variables apply, and all data is deleted on exit.
set -euo pipefail

exit_with_error() { echo "error: $2" >&2 && exit "$1"; }
worker_count=${1:-}
thread_count=${2:-1}
[[ $# -le 2 && "$worker_count $thread_count" =~ ^[1-9][0-9]*\ [1-9][0-9]*$ ]] ||
    exit_with_error 2 "usage: local-cluster.sh WORKERS [THREADS]"
program=${CARGO_TARGET_DIR:-$(dirname "$0")/../target}/release/edge-server
[ -x "$program" ] || exit_with_error 1 "$program does not exist; run cargo build --release"

temp_dir=$(mktemp -d)
clean_up() {
    trap '' HUP INT TERM
    # shellcheck disable=SC2046
    kill $(jobs -p) 2>/dev/null || true
    wait
    rm -rf "$temp_dir"
}
trap clean_up EXIT
trap 'exit 0' HUP INT TERM

# start_process NAME ARGUMENT...: returns once the process has printed its first line to $temp_dir/NAME.out.
start_process() {
    "$program" "${@:2}" --data-dir "$temp_dir/$1" >"$temp_dir/$1.out" &
    until [ -s "$temp_dir/$1.out" ]; do
        kill -0 $! 2>/dev/null || exit_with_error 1 "$1 did not start"
        sleep 0.05
    done
}

SPARSEVEIL_EDGE_LISTEN=${SPARSEVEIL_EDGE_LISTEN:-127.0.0.1:0} \
    start_process server --workers-listen 127.0.0.1:0
server_pid=$!
get_address() { sed -n "s/^$1 on //p" "$temp_dir/server.out"; }

# Divide the default memory limit, 80 % of physical memory, among the workers.
worker_memory_mib=$(($(getconf _PHYS_PAGES) * $(getconf PAGE_SIZE) / 1048576 * 4 / 5 / worker_count))
export SPARSEVEIL_EDGE_LIMITS__MEMORY_MIB=${SPARSEVEIL_EDGE_LIMITS__MEMORY_MIB:-$worker_memory_mib}
worker_pids=()
for ((index = 1; index <= worker_count; index++)); do
    start_process "worker-$index" worker --join "$(get_address workers)" --threads "$thread_count" \
        --credentials "$temp_dir/server/cluster/worker"
    worker_pids+=($!)
done

get_address listening
echo "server pid $server_pid"
printf 'worker pid %s\n' "${worker_pids[@]}"
sed -n '/^metrics/p' "$temp_dir/server.out"
wait "$server_pid"
