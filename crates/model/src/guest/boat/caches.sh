#!/bin/sh
# caches.sh [PATH NAME]...: as root, between two steps. Unmounts the last one's caches, and mounts these. They are
# stored in /tmp, which boat does not save. One whose NAME is private-* has seen secrets, and ends with its step.
set -eu
mounted=/run/tmpl-boat/caches store=/tmp/.tmpl-caches

if [ -e $mounted ]; then
    # Lazily, since one of the machine's services may have a file open there.
    tac -s '' $mounted | xargs -0r -n 1 umount --lazy
    rm -rf $mounted $store/private-*
fi

# Each new folder belongs to the owner of its parent, so that ~/.cache does not become root's.
make_folder() {
    [ ! -d "$1/" ] || return 0
    make_folder "${1%/*}"
    mkdir "$1"
    chown --reference="${1%/*}/" "$1"
}
while [ $# != 0 ]; do
    make_folder "$1"
    install -d -m 700 $store
    install -d -m 1777 "$store/$2"
    chown --reference="$1" "$store/$2"
    mount --bind "$store/$2" "$1"
    printf '%s\0' "$1" >>$mounted
    shift 2
done
