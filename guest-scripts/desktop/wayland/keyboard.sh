#!/usr/bin/env bash
# wtype and each VNC viewer plug in a keyboard. When it goes, Sway has no active one and so no keymap, and a
# Chromium that starts then crashes. Any change of settings makes Sway pick one of those that are left.
set -euo pipefail

swaymsg --raw --monitor -t subscribe '["input"]' | grep --line-buffered '"change": "removed"' | while read -r _; do
    swaymsg --quiet input type:keyboard repeat_rate 25
done
