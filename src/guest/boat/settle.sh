#!/bin/sh
# After a step, once its processes have ended: removes what it added to /tmp and /run. The machine's own
# services live there too, so their names are spared, and so is whatever is still open.
set -eu

open=$(find /proc/[0-9]*/fd /proc/[0-9]*/cwd -maxdepth 1 -printf '%l\n' 2>/dev/null | grep -E '^/(tmp|run)/' | cut -d / -f 1-3) || :
find /tmp /run -mindepth 1 -maxdepth 1 | grep -vxFf /run/tmpl-boat/volatile | while IFS= read -r path; do
    case ${path#/*/} in
    .tmpl-* | *ascii* | *boat* | systemd* | docker* | containerd* | sshd* | sudo | user | .X* | .ICE*) continue ;;
    esac
    if ! printf '%s\n' "$open" | grep -qxF "$path" && ! mountpoint -q "$path"; then
        rm -rf --one-file-system "$path"
    fi
done
