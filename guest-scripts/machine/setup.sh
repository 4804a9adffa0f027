#!/usr/bin/env bash
# The part of `linux` that needs a real init: Docker and KVM for `box`, sshd's keys, and the fork's start.
set -euo pipefail

for group in docker kvm; do
    getent group "$group" >/dev/null || groupadd --system "$group"
    usermod --append --groups "$group" box
done

install -m 644 -t /etc/systemd/system \
    "$TMPL_SRC/guest-scripts/machine/tmpl-host-keys.service" \
    "$TMPL_SRC/guest-scripts/machine/tmpl-start.service"
systemctl enable docker.socket tmpl-host-keys.service tmpl-start.service
