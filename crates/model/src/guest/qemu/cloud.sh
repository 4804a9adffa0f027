#!/bin/sh
# cloud.sh [SUITE SOURCES]: as root, on a cloud image. Grows its root to fill the disk, and pins its apt.
set -eu

root=$(awk '$2 == "/" { print $1 }' /proc/mounts | tail -n 1)
if ! command -v growpart >/dev/null || ! command -v resize2fs >/dev/null; then
    echo "the image lacks growpart or resize2fs, so its root keeps the size that it came with"
else
    # growpart exits 1 if there is no room to grow into.
    [ "$root" = /dev/vda ] || growpart /dev/vda "${root#/dev/vda}" || [ $? = 1 ]
    resize2fs "$root"
fi

[ $# = 2 ] || exit 0
found=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
if [ "$found" != "$1" ]; then
    echo "the image is \`$found\`, and its \`apt\` pins \`$1\`: correct the suite" >&2
    exit 1
fi
# The image's own sources may use https, which would pass the pin unseen.
mkdir -p /etc/apt/sources.set-aside /etc/apt/sources.list.d
find /etc/apt/sources.list /etc/apt/sources.list.d -type f -exec mv {} /etc/apt/sources.set-aside \; 2>/dev/null || :
printf '%s' "$2" >/etc/apt/sources.list.d/tmpl.sources
# apt silently prefers a newer list to the pinned one.
find /var/lib/apt/lists -type f ! -name lock -delete
