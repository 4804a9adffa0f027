#!/usr/bin/env bash
# Installs `avd`, and says in the receipt which devices fit which size.
set -euo pipefail
here=$TMPL_SRC/guest-scripts/android

install -D -m 755 -t /opt/android/bin "$here/avd"
install -D -m 644 -t /opt/android/lib "$here"/lib/*.sh "$TMPL_SRC/guest-scripts/common/wait.sh"
install -m 755 "$here/start.sh" /opt/android/lib/
install -m 644 "$here/devices.json" /opt/android/

mkdir -p /etc/tmpl/facts
jq '
    def parts: split("x") | map(tonumber);
    def holds($need): parts as [$cores, $gib] | ($need | parts) as [$c, $g] | $cores >= $c and $gib >= $g;
    . as $all | {
        devices: map({ key: .name, value: { min_size, serial: "emulator-\(.port)" } }) | from_entries,
        sizes: map(.min_size as $size | { key: $size, value: [$all[] | select(.min_size as $need | $size | holds($need)).name] }) | from_entries
    }' "$here/devices.json" >/etc/tmpl/facts/android
