#!/usr/bin/env bash
# Readies a fork, as root. No device is started: that takes gigabytes, and the user chooses which.
set -euo pipefail

echo "${TMPL_SIZE-}" >/run/avd-size
# A container's /dev/kvm belongs to a group of the host's.
[[ ! -O /dev/kvm ]] || chmod a+rw /dev/kvm
# For those who start the emulator by hand. In a fork, any process may have the id that a lock holds.
rm -rf /home/box/.android/avd/*.avd/*.lock
