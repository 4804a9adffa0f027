#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=guest-scripts/common/check.sh
. "$TMPL_SRC/guest-scripts/common/check.sh"

# Its answer is "degraded" if a unit failed, and the list below says which.
systemctl is-system-running --wait || :
expect "failed units" "" "$(systemctl list-units --failed --plain --no-legend)"
expect "tmpl-start.service at boot" enabled "$(systemctl is-enabled tmpl-start.service)"
test -e /run/tmpl-ready
