#!/usr/bin/env bash
# Times a fork of `linux` on the qemu backend, from the call until it has run `true` and is gone: booted cold, and
# restored from its memory snapshot. RUNS says how many forks of each kind.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tmpl=("$TMPL" -C "$work" --backend qemu)
"${tmpl[@]}" init >/dev/null 2>&1

# median MEMORY_SNAPSHOTS: in milliseconds. The first fork is not counted, since it may make the snapshot.
median() {
    printf 'project = "bench-qemu"\n[qemu]\nmemory_snapshots = %s\n' "$1" >"$work/tmpl.toml"
    "${tmpl[@]}" run linux --build -- true >&2
    local run start times=()
    for ((run = 0; run < ${RUNS:-3}; run++)); do
        start=$(date +%s%3N)
        "${tmpl[@]}" run linux -- true 2>"$work/said" || { cat "$work/said" >&2 && exit 1; }
        times+=($(($(date +%s%3N) - start)))
    done
    echo "memory_snapshots = $1: ${times[*]} ms" >&2
    printf '%s\n' "${times[@]}" | sort -n | sed -n "$(((run + 1) / 2))p"
}

shopt -s inherit_errexit
restored=$(median true)
cold=$(median false)
awk -v cold="$cold" -v restored="$restored" \
    'BEGIN { printf "cold %d ms, restored %d ms: %.1f times as fast\n", cold, restored, cold / restored }'
