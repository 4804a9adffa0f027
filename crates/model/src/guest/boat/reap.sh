#!/bin/sh
# reap.sh MARK: kills every process whose mark (see launch.bash) matches.
for _ in 1 2 3; do
    marked=$(grep -lsE "^Max file locks +$1 " /proc/[0-9]*/limits | cut -d / -f 3)
    [ -n "$marked" ] || break
    # shellcheck disable=SC2086
    kill -KILL $marked 2>/dev/null
done
exit 0
