#!/bin/sh
# As root, after bootstrap.sh: what a base needs to be a machine.
set -eu

echo 'LABEL=tmpl-root / ext4 defaults,discard 0 1' >/etc/fstab
echo localhost >/etc/hostname

# Under tmpl the agent sets up the network. export.sh turns this on again.
systemctl --quiet disable systemd-resolved.service
rm -f /etc/resolv.conf /etc/.resolv.conf.systemd-resolved.bak
: >/etc/resolv.conf

# Every template on this base would share them.
: >/etc/machine-id
rm -f /var/lib/dbus/machine-id
