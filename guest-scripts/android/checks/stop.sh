#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=guest-scripts/common/check.sh
. "$TMPL_SRC/guest-scripts/common/check.sh"

serial=$(avd start)
note=$RANDOM$RANDOM
adb -s "$serial" shell settings put global tmpl_check "$note"
avd stop
avd start
expect "a setting from before the stop" "$note" "$(adb -s "$serial" shell settings get global tmpl_check)"
