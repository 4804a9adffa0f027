#!/bin/sh
# network.sh off|on NAMESPACE: as root. boat has no firewall, and its agent needs the network to save the disk.
# So what is the template's moves to a network namespace with only a loopback, or back.
set -euf
namespace=$2 units=/run/systemd/system

# These keep the network: boat's own, those that the machine's address depends on, and boat's way in by SSH.
exempt='ascii- boat- cloud- systemd- dbus networking NetworkManager ssh'

# The running services and sockets that would serve a command as a way out, or that it expects on its loopback:
# Docker, cron, and those that were installed or enabled after the boot, as all of a template's are.
movable() {
    booted=$(systemctl show --timestamp=unix -P UserspaceTimestamp)
    new=$(find /etc/systemd/system /usr/local/lib/systemd /usr/lib/systemd/system /etc/init.d \
        -newerct "$booted" -printf '%f ' 2>/dev/null) || :
    shown=$(systemctl show -p Id,FragmentPath,SubState,Transient,NetworkNamespacePath '*.service' '*.socket')
    printf '%s\n' "$shown" | awk -v RS= -F '\n' -v new=" docker containerd cron atd $new " -v namespace="$namespace" '
        function is_new(name) { return index(new, " " name " ") }
        {
            for (i = 1; i <= NF; i++) { at = index($i, "="); unit[substr($i, 1, at - 1)] = substr($i, at + 1) }
            name = unit["Id"]; sub(/[.]service$/, "", name)
            file = unit["FragmentPath"]; sub(/.*\//, "", file)
            if (unit["NetworkNamespacePath"] == namespace && unit["Transient"] == "no" &&
                unit["SubState"] !~ /^(dead|exited|failed)$/ && (is_new(unit["Id"]) || is_new(name) || is_new(file)))
                print unit["Id"]
        }'
}

# drop_in FOLDER SECTION LINE...
drop_in() {
    mkdir -p "$units/$1"
    folder=$1 section=$2
    shift 2
    printf '%s\n' "[$section]" "$@" >"$units/$folder/tmpl-offline.conf"
}

enter() {
    # For every unit that starts from now on. Docker's mounts must stay the machine's.
    drop_in service.d Service "NetworkNamespacePath=$namespace" PrivateMounts=no
    drop_in socket.d Socket "NetworkNamespacePath=$namespace" PrivateMounts=no
    for name in $exempt; do
        drop_in "$name.service.d" Service
        drop_in "$name.socket.d" Socket
    done
    systemctl daemon-reload
    moving=$(movable)
    restart_moving
    # A second sshd, so that the loopback here has one too. It guards nothing, so it may fail.
    if systemctl is-active --quiet ssh.service ssh.socket; then
        mkdir -p /run/sshd
        systemd-run --quiet --collect --unit tmpl-sshd -p Type=notify -p "NetworkNamespacePath=$namespace" \
            /usr/sbin/sshd -D -o PidFile=none || :
    fi
}

leave() {
    moving=$(movable)
    ! systemctl is-active --quiet tmpl-sshd || systemctl stop tmpl-sshd
    find "$units" -name tmpl-offline.conf -delete
    systemctl daemon-reload
    restart_moving
}

# shellcheck disable=SC2086
restart_moving() {
    [ -n "$moving" ] || return 0
    systemctl stop $moving
    # This also forgets earlier starts, of which Docker allows only three a minute.
    systemctl reset-failed $moving 2>/dev/null || :
    # One that cannot start without the network is for the template's checks to judge.
    systemctl start $moving || :
}

if [ "$1" = on ]; then
    rm -f "$namespace.done"
    [ ! -d "$units" ] || leave
elif [ ! -e "$namespace.done" ]; then
    if ! nsenter --net="$namespace" true 2>/dev/null; then
        mkdir -p "${namespace%/*}"
        : >"$namespace"
        unshare --net="$namespace" true
    fi
    nsenter --net="$namespace" ip link set lo up
    [ ! -d "$units" ] || enter
    : >"$namespace.done"
fi
