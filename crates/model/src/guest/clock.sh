#!/bin/sh
# clock.sh WHICH CACHE...: as root, before a step. Backdates "all" files of its caches, or those from the
# "future", so that none looks newer than an input. Prints the guest's time.
set -eu
which=$1
shift

if [ $# != 0 ]; then
    mark=$(mktemp)
    trap 'rm "$mark"' EXIT
    # Zip has no earlier date.
    [ "$which" = future ] || touch -t 198001020000 "$mark"
    for cache; do
        find "$cache/" -type f -newer "$mark" -exec touch -c -t 198001020000 {} +
    done
fi
date +%s
