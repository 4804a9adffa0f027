#!/bin/sh
# /etc/tmpl/boat-start: runs /etc/tmpl/boot once in a fork, after boat has restored its disk, since sockets
# made before that are stranded. systemd calls it. tmpl calls it too, with `restored`, to learn the outcome.
set -u
# The template's need not have the system's tools.
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
state=/run/tmpl-boat lazy=/var/lib/ascii-lazy

restoring() {
    if [ -e "$lazy/active" ]; then
        [ -z "$(find "$lazy/hydration-done" -newer "$lazy/active" 2>/dev/null)" ]
    else
        [ ! -e "$lazy/hydration-done" ] && grep -q ascii-lazyfs /proc/mounts
    fi
}

local_bin() {
    for mark in /var/lib/tmpl/local-bin/removed/*; do
        [ ! -e "$mark" ] || rm -f "/usr/local/bin/${mark##*/}"
    done
    find /var/lib/tmpl/local-bin/files -mindepth 1 -maxdepth 1 -exec cp -a --remove-destination -t /usr/local/bin {} +
}

boot() {
    local_bin || return
    for hook in /etc/tmpl/boat.d/*; do
        [ ! -x "$hook" ] || "$hook" </dev/null >>/run/tmpl-start.log 2>&1 || return
    done
    env -i HOME=/root USER=root LOGNAME=root PATH="$PATH" /bin/sh /etc/tmpl/boot
}

# What `start` leaves running then belongs to the unit, as in a fork that tmpl did not make.
ask_systemd() {
    [ -d /run/systemd/system ] && systemctl daemon-reload && systemctl start tmpl-start.service || return 0
    until [ -s "$state/status" ] || [ "$(systemctl show -P SubState tmpl-start.service)" != running ]; do sleep 0.1; done
}

# All in one function, so that nothing more is read from this file once its file system is retired.
main() {
    mkdir -p "$state"
    case ${1-} in
    local-bin) local_bin; exit ;;
    restored) : >"$state/restored"; ask_systemd ;;
    esac
    # boat does not document its markers, so after half an hour they are trusted only while it serves the home folder.
    tenths=0
    while [ ! -e "$state/restored" ] && restoring; do
        [ $((tenths += 1)) -lt 18000 ] || grep -q '^ascii-lazyfs /home/user ' /proc/mounts || break
        sleep 0.1
    done
    # This machine is a template, or is to become one.
    [ ! -e /tmp/.tmpl-hold ] || exit 0
    cd / || exit
    exec 9>"$state/lock"
    flock 9
    if [ ! -s "$state/status" ]; then
        : >"$state/began"
        boot 9>&-
        echo $? >"$state/status"
    fi
    exit "$(cat "$state/status")"
}
main "$@"
