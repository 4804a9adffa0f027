#!/usr/bin/env bash
set -euo pipefail

cd "$TMPL_SRC/guest-scripts/android/recorder"
mkdir -p /opt/android/bin
cc -std=c11 -O2 -Wall -Wextra -o /opt/android/bin/screen-recorder main.c frame.c encoder.c -lopenh264
