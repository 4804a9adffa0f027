#!/usr/bin/env bash
set -euo pipefail

cd "$(mktemp -d)"
cc -O2 -Wall -o decode "$TMPL_SRC/guest-scripts/android/checks/decode.c" -lopenh264
serial=$(avd start)

# Just after a start, the screen may change between the recording and the picture.
for attempt in 1 2 3 4 5; do
    avd record 2 "$TMPL_EVIDENCE/screen.h264"
    adb -s "$serial" exec-out screencap >screen.raw
    ./decode "$TMPL_EVIDENCE/screen.h264" screen.raw && break
    ((attempt < 5))
done
