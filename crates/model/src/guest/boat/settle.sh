#!/bin/sh
# After a step, once its processes have ended: removes what it added to /tmp and /run, but for the folders
# of /run, which it lists. The machine's own services live there too, so their names are spared, and so is
# whatever is still open. Prints "resolver" if the step changed /etc/resolv.conf.
set -eu
state=/run/tmpl-boat

open=$(find /proc/[0-9]*/fd /proc/[0-9]*/cwd -maxdepth 1 -printf '%l\n' 2>/dev/null | grep -E '^/(tmp|run)/' | cut -d / -f 1-3) || :
find /tmp /run -mindepth 1 -maxdepth 1 | grep -vxFf $state/volatile | while IFS= read -r path; do
    case ${path#/*/} in
    .tmpl-* | *ascii* | *boat* | systemd* | docker* | containerd* | sshd* | sudo | user | .X* | .ICE*) continue ;;
    esac
    ! mountpoint -q "$path" || continue
    case $path in /run/*) find "$path" -xdev -type d -print0 ;; esac
    ! printf '%s\n' "$open" | grep -qxF "$path" || continue
    case $path in
    /run/*) find "$path" -xdev ! -type d -delete ;;
    *) rm -rf --one-file-system "$path" ;;
    esac
done >$state/folders
find /run/lock -mindepth 1 -type d -print0 2>/dev/null | grep -zvxFf $state/locks >>$state/folders || :
[ "$(cat /etc/resolv.conf 2>/dev/null)" = "$(cat $state/resolv.conf)" ] || echo resolver
