#!/bin/sh
# wake.sh MACHINE_ID: as root, in a fork that was restored from memory, whose clock and randomness are new.
set -eu

[ ! -e /etc/machine-id ] || echo "$1" >/etc/machine-id
[ -L /var/lib/dbus/machine-id ] || [ ! -e /var/lib/dbus/machine-id ] || echo "$1" >/var/lib/dbus/machine-id

if [ -e /run/tmpl-keys ]; then
    while read -r key; do
        kind=${key#/etc/ssh/ssh_host_}
        ssh-keygen -q -t "${kind%_key}" -N '' -f "$key" </dev/null
    done </run/tmpl-keys
fi
if [ -e /run/tmpl-restart ]; then
    set --
    while read -r unit; do set -- "$@" "$unit"; done </run/tmpl-restart
    exec systemctl restart "$@"
fi
