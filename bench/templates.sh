#!/usr/bin/env bash
# Times a fork of `desktop` from the call until it is ready, has run `true` and is gone, beside one of `linux`,
# which starts nothing.
set -euo pipefail
cd "$(dirname "$0")/.."

project=$(mktemp -d)
trap 'rm -rf "$project"' EXIT
cp -R tmpl.toml images templates guest-scripts "$project"
sed 's/^DESKTOP = "x11"/DESKTOP = "wayland"/' templates/desktop.toml >"$project/templates/wayland.toml"
"$TMPL" -C "$project" build desktop wayland

for name in linux desktop wayland; do
    for _ in {1..11}; do
        began=${EPOCHREALTIME//[.,]/}
        "$TMPL" -C "$project" --quiet run "$name" -- true
        echo $(((${EPOCHREALTIME//[.,]/} - began) / 1000))
    done | sort -n | xargs | awk -v name="$name" '{ printf "%-8s median %5d ms, from %d to %d\n", name, $6, $1, $NF }'
done
