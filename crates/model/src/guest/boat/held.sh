#!/bin/sh
# As root, in a restored sandbox that was told to hold back its `start`. Waits until start.sh has seen that,
# and prints "started" if it was told too late.
set -eu
state=/run/tmpl-boat

started() {
    [ -e "$state/began" ] && [ -n "$(find /etc/tmpl/stages -type f -size +0 2>/dev/null)" ]
}

: >"$state/restored"
while ! started && grep -qsxz '/etc/tmpl/boat-star[t]' /proc/[0-9]*/cmdline; do sleep 0.05; done
if started; then
    echo started
elif [ -d /run/systemd/system ] && systemctl is-active --quiet tmpl-start.service; then
    # So that it can be started again.
    systemctl stop tmpl-start.service
fi
