#!/bin/sh
# inherit.sh WORKDIR: as root, on a base. Makes its WORKDIR, as a container's runtime would. If tmpl made the
# base, prints how its forks start.
set -eu
mkdir -p "$1"

set -- /etc/tmpl/stages/*.start
[ -e "$1" ] || set --
echo "stages=$#"
for file in /etc/tmpl/fork /etc/tmpl/env; do
    [ ! -f "$file" ] || cat "$file"
done
