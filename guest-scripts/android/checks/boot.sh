#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=guest-scripts/common/wait.sh
. "$TMPL_SRC/guest-scripts/common/wait.sh"

# This fails on a cold boot, and says how long the start took.
serial=$(avd start 2>"$TMPL_EVIDENCE/start.txt") || status=$?
cat "$TMPL_EVIDENCE/start.txt"
[[ -z ${status-} ]]

[[ $(adb -s "$serial" shell settings get secure android_id) =~ ^[0-9a-f]{16}$ ]]
wait_until 120 avd screenshot "$TMPL_EVIDENCE/screen.png"
