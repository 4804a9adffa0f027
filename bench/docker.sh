#!/usr/bin/env bash
# Times tmpl beside Docker's own commands on the `linux` template: a build with nothing to do, and export and push.
# PORT is the registry's port on loopback.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d /var/tmp/tmpl-bench.XXXXXX)
name=bench-$$ registry=127.0.0.1:${PORT:-5917} server=

clean_up() {
    [[ -z $server ]] || kill "$server"
    docker images --format '{{.Repository}}:{{.Tag}}' | { grep "^tmpl.local/${name}[:/]" || :; } | xargs -r docker rmi >/dev/null
    if ((EUID == 0)); then rm -rf "$work"; else unshare --map-auto --map-root-user rm -rf "$work"; fi
}
trap clean_up EXIT

# measure LABEL RUNS BEFORE COMMAND...: prints the median time, and the most memory that any one process took.
measure() {
    local label=$1 runs=$2 before=$3 began run
    shift 3
    for ((run = 0; run < runs; run++)); do
        "$before"
        began=${EPOCHREALTIME//[.,]/}
        /usr/bin/time -f %M -o "$work/memory" "$@" >/dev/null 2>"$work/errors" || { cat "$work/errors" >&2 && exit 1; }
        echo "$((${EPOCHREALTIME//[.,]/} - began)) $(<"$work/memory")"
    done | sort -n | awk -v label="$label" '{ time[NR] = $1; if ($2 > most) most = $2 }
        END { printf "%-36s %9.1f ms %5d MiB\n", label, time[int((NR + 1) / 2)] / 1000, most / 1024 }'
}

empty_registry() {
    rm -rf "$work/registry" "$TMPL_HOME/blobs"
}

cp -R images templates guest-scripts "$work"
cd "$work"
export TMPL_HOME=$work/home
echo "project = '$name'" >tmpl.toml
echo "{version: '0.1', storage: {filesystem: {rootdirectory: $work/registry}}, http: {addr: '$registry'}}" >registry.yml
docker-registry serve registry.yml >registry.log 2>&1 &
server=$!
for backend in docker local; do "$TMPL" --quiet --backend "$backend" build linux; done

# The peer has a step for each of the template's scripts, and all of them are cached.
image=tmpl.local/$name/linux:latest
{
    echo "FROM $image"
    for script in guest-scripts/linux/*.sh; do printf 'COPY %s /\nRUN true\n' "${script##*/}"; done
} >Dockerfile
peer=(docker build --quiet --file Dockerfile --tag "tmpl.local/$name/peer" guest-scripts/linux)
"${peer[@]}" >/dev/null 2>&1

measure "nothing to do: docker build" 11 true "${peer[@]}"
measure "nothing to do: tmpl on docker" 11 true "$TMPL" --backend docker build linux
# shellcheck disable=SC2016
measure "docker save | gzip" 3 true bash -o pipefail -c 'docker save "$0" | gzip >saved.tar.gz' "$image"
for backend in docker local; do
    measure "tmpl export on $backend" 3 true "$TMPL" --backend "$backend" export linux -o "$backend.tar"
    measure "tmpl push on $backend" 3 empty_registry "$TMPL" --backend "$backend" --registry "$registry/bench" push linux
done
du -m saved.tar.gz docker.tar local.tar
