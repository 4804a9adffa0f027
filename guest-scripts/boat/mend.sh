#!/usr/bin/env bash
# Runs in every fork, after the restore and before `start`. boat lays the template's files over a machine
# that has booted already, so what a boot would have done with them is done here.
set -euo pipefail
[[ -d /run/systemd/system ]] || exit 0

systemctl daemon-reload

# The base has settings that its kernel refuses, and those must not keep a fork from starting.
for unit in systemd-modules-load systemd-sysctl; do
    systemctl restart "$unit" || echo "$unit did not apply every setting"
done
systemd-tmpfiles --create || echo "systemd-tmpfiles did not make every file"
udevadm control --reload && udevadm trigger --name-match=kvm || echo "udev's rules were not applied to /dev/kvm"

# A unit that the template removed was started by the boot, and failed when its files went.
systemctl list-units --failed --plain --no-legend | while read -r unit load _; do
    [[ $load == loaded ]] || systemctl reset-failed "$unit"
done

# The restore leaves the socket stopped, and systemd will not start it while its service runs.
if systemctl is-enabled --quiet docker.socket && ! systemctl is-active --quiet docker.socket; then
    systemctl reset-failed docker.socket docker.service || :
    systemctl start docker.socket || { systemctl stop docker.service && systemctl start docker.socket docker.service; }
fi
