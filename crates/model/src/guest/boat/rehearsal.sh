#!/bin/sh
# rehearsal.sh PROBE: as root, for `tmpl doctor`. Tries one thing that tmpl assumes of boat's machine, and prints
# what it saw. People share the report, so this prints no variable and no file that could hold a secret.
set -eu
folders='/etc /usr/local/share /opt /var/lib /home'
deleted=/etc/issue.net

fail() {
    echo "$*"
    exit 1
}

# Gives up after ten seconds.
appears() {
    tenths=0
    until [ -e "$1" ]; do
        [ $((tenths += 1)) -le 100 ] || return 1
        sleep 0.1
    done
}

case $1 in
base)
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    seen="$release on $(uname -m), version $(head -c 64 /home/user/.base-image-version 2>/dev/null || echo unknown)"
    [ "$release $(uname -m)" = "$2 x86_64" ] || fail "$seen, where tmpl expects $2 on x86_64"
    echo "$seen"
    ;;
tools)
    shift
    lacking=$(for tool; do command -v "$tool" >/dev/null || printf ' %s' "$tool"; done)
    [ -z "$lacking" ] || fail "it lacks$lacking"
    echo "it has all that tmpl runs"
    ;;
kvm)
    { [ -c /dev/kvm ] && true <>/dev/kvm; } 2>/dev/null || fail "/dev/kvm cannot be opened"
    echo "/dev/kvm can be opened"
    ;;
outlived)
    appears "$2" || fail "boat ended a detached command at its timeoutSeconds"
    echo "a detached command outlives its timeoutSeconds"
    ;;
offline)
    [ -z "$(ip route show default)" ] || fail "a command still has a route to the outside"
    echo "a command can be kept off it, and boat still answers"
    ;;
archive)
    said=$(timeout 300 apt-get update -qq -o Acquire::Retries=1 2>&1) || fail "apt-get update failed: $(echo "$said" | head -n 1)"
    # They would only slow the save.
    find /var/lib/apt/lists -type f ! -name lock -delete
    echo "the machine reaches it, at the date that a new lock would name"
    ;;
write)
    for folder in $folders; do
        install -D -m 4750 -o 1234 -g 5678 /dev/null "$folder/tmpl-rehearsal/file"
        ln -s file "$folder/tmpl-rehearsal/link"
    done
    rm -f "$deleted"
    mkdir -p /etc/systemd/system/multi-user.target.wants
    printf '%s\n' '[Service]' Type=oneshot 'ExecStart=/usr/bin/touch /run/tmpl-rehearsal' '[Install]' WantedBy=multi-user.target \
        >/etc/systemd/system/tmpl-rehearsal.service
    ln -s /etc/systemd/system/tmpl-rehearsal.service /etc/systemd/system/multi-user.target.wants/
    ;;
kept)
    lost=$(for folder in $folders; do
        [ "$(stat -Lc %a:%u:%g "$folder/tmpl-rehearsal/link" 2>/dev/null)" = 4750:1234:5678 ] || printf ' %s' "$folder"
    done)
    [ -z "$lost" ] || fail "the fork lacks a file, or its owner or mode, in$lost"
    [ ! -e "$deleted" ] || fail "$deleted was deleted, and is back in the fork"
    echo "files, links, owners, modes and deletions reach the fork"
    ;;
units)
    appears /run/tmpl-rehearsal || fail "the restore did not start a unit that the snapshot enables"
    echo "the restore starts those that the snapshot enables"
    ;;
marks)
    [ -e /var/lib/ascii-lazy/hydration-done ] || fail "/var/lib/ascii-lazy does not mark the end of the restore"
    [ ! -e /run/tmpl-boat/began ] || fail "boat ran it before tmpl could hold it back"
    echo "it waits for the restore, and can be held back"
    ;;
esac
