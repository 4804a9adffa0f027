#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=guest-scripts/desktop/checks/look.sh
. "$TMPL_SRC/guest-scripts/desktop/checks/look.sh"

capture() {
    /usr/bin/python3 "$TMPL_SRC/guest-scripts/desktop/checks/capture.py" "$2" <<<"$1"
}
shows_the_desktop() {
    capture "$(desktop password)" "$1" && picture_shows 2e4057 1000000 "$1"
}

wait_until 60 shows_the_desktop "$TMPL_EVIDENCE/vnc.png"
expect "size" 1920x1080 "$(size_of "$TMPL_EVIDENCE/vnc.png")"
capture wrong "$(mktemp)" || refused=$?
expect "the client's status with a wrong password" 1 "${refused-0}"

expect "listeners beyond loopback" "" "$(ss -Hltn '( sport = :5900 or sport = :6080 )' | grep -vE ' (127\.0\.0\.1|\[::1\]):')"
