#!/bin/sh
# failed.sh gather FOLDER: as root, in a machine that is about to end. Moves what its job left in /tmp to FOLDER.
# failed.sh restore COPY FOLDER: as root, in the failed state. Puts back /tmp or a cache.
set -eu

if [ "$1" = restore ]; then
    mkdir -p "$3"
    cp -a "$2/." "$3"
    exec chmod 1777 "$3"
fi

mkdir -p "$2"
for path in /tmp/* /tmp/.[!.]* /tmp/..?*; do
    case ${path#/tmp/} in
    .tmpl-* | systemd-private-*) continue ;;
    *ascii* | *boat*) [ ! -d /run/tmpl-boat ] || continue ;;
    esac
    # A pattern that matched nothing cannot be moved, and neither can a cache, which is kept by itself.
    mv "$path" "$2" 2>/dev/null || :
done
