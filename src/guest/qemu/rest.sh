#!/bin/sh
# As root, in a guest that is about to be saved with its memory. Waits until it has nothing left to do,
# and takes out what wake.sh gives each fork anew.
set -eu
[ -d /run/systemd/system ] || exit 0

# Its answer is "degraded" if a unit failed, which is for the template's checks to judge.
systemctl is-system-running --wait || :

# sshd holds its keys in memory, and the journal is filed under the machine's id.
echo systemd-journald.service >/run/tmpl-restart
if systemctl --quiet is-active ssh.service; then
    systemctl stop ssh.service
    echo ssh.service >>/run/tmpl-restart
fi
for key in /etc/ssh/ssh_host_*_key; do
    [ -f "$key" ] || continue
    rm -f "$key" "$key.pub"
    echo "$key" >>/run/tmpl-keys
done
rm -f /etc/dropbear/dropbear_*_host_key /var/lib/systemd/random-seed
sync
