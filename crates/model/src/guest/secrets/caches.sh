#!/bin/sh
# caches.sh open|close|empty CACHE...: as root, around a step that has secrets. A cache has its mark only
# while it is known to hold no secret, so one that a killed run left is emptied before it is used again.
set -eu
action=$1 mark=.tmpl-searched
shift

empty() {
    # Another cache may be mounted inside, and its folder stays.
    find "$1/" -mindepth 1 -maxdepth 1 -exec rm -rf {} + 2>/dev/null || :
    if [ -n "$(find "$1/" ! -type d | head -n 1)" ]; then
        echo "cannot empty the cache $1" >&2
        exit 1
    fi
}

for cache; do
    case $action in
    open) if [ -f "$cache/$mark" ]; then rm "$cache/$mark"; else empty "$cache"; fi ;;
    close) : >"$cache/$mark" ;;
    empty) empty "$cache" ;;
    esac
done
