#!/bin/sh
# trim-log.sh COMMAND...: as root. Runs the command, and leaves a process that does what the agent
# does elsewhere: when the log of `start` passes 16 MiB, it is cut in place to its last 8.
# shellcheck disable=SC2016
[ ! -d /etc/tmpl/stages ] || PATH=/usr/bin:/bin LC_ALL=C setsid sh -c '
    log=/run/tmpl-start.log
    while sleep 0.2; do
        size=$(stat -c %s $log) && [ "$size" -gt 16777216 ] || continue
        kept=$(tail -c 8388608 $log | head -c 16777216 | dd of=$log bs=1M conv=notrunc 2>&1)
        kept=${kept##*records out?}
        truncate -s "${kept%% *}" $log
    done' </dev/null >/dev/null 2>&1 &
exec "$@"
