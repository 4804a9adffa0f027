#!/usr/bin/env bash
# In a guest with systemd, two cores and 3 GiB: runs the `local` backend as root and as a user who has
# logged in, and presses against each limit of a 1x1 fork.
set -euo pipefail
cd /opt/inner

if (($# == 0)); then
    [[ $(stat -f -c %T /sys/fs/cgroup) == cgroup2fs ]]
    # With swap to spill into, only a limit on swap stops a process at its memory's limit.
    fallocate -l 1G /swap
    chmod 600 /swap
    mkswap --quiet /swap
    swapon /swap
    chmod -R a+rX .
    bash limits.sh root
    systemctl start "user@$(id -u box)"
    exec setpriv --reuid box --regid box --init-groups env HOME=/home/box XDG_RUNTIME_DIR="/run/user/$(id -u box)" \
        systemd-run --user --property CPUWeight=100 --quiet --wait --pipe bash /opt/inner/limits.sh box
fi

trap 'echo "line $LINENO failed for $1: ${seen-}" >&2' ERR
./tmpl build app >&2

seen=$(./tmpl run app --json -- nproc | tr -d ' \n')
for limit in '"cores":1' '"memory_bytes":1073741824' '"swap_limited":true' '"processes":512' '"stdout":"1\n"'; do
    [[ $seen == *"$limit"* ]]
done

seen=$(./tmpl run app -- dd if=/dev/zero of=/dev/null bs=1200M count=1 2>&1 || echo "exit $?")
[[ $seen == *"want of memory"*"exit 137" ]]

# shellcheck disable=SC2016
seen=$(./tmpl run app -- sh -c '(while :; do sleep 600 & done) 2>/dev/null; set -- /proc/[0-9]*; echo $#')
((seen >= 500 && seen <= 512))

# Two busy processes that have widened their affinity again are held to one core by the quota.
id=$(./tmpl fork app)
group=$(find /sys/fs/cgroup -name "tmpl-$id")
seen=$(cat "$group/cpu.max")
[[ $seen == "100000 100000" ]]
./tmpl exec "$id" -- sh -c 'for _ in 1 2; do taskset 3 timeout 10 sh -c "while :; do :; done" & done; wait' 2>/dev/null
seen=$(sed -n 's/^nr_throttled //p' "$group/cpu.stat")
((seen > 0))
./tmpl rm "$id" >&2
[[ ! -e $group ]]
echo "the limits hold for $1"
