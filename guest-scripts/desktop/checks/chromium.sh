#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=guest-scripts/desktop/checks/look.sh
. "$TMPL_SRC/guest-scripts/desktop/checks/look.sh"

# A new profile is what brings the welcome pages and the dialogs.
open_window chromium --user-data-dir="$(mktemp -d)" --start-maximized \
    "file://$TMPL_SRC/guest-scripts/desktop/checks/page.html"
wait_until 120 has_focus "A local page"
wait_until 60 screen_shows ffd166 1600000 "$TMPL_EVIDENCE/chromium.png"

# A dialog would take the click or the keys, or be a window of its own.
desktop click 960 540
wait_until 60 has_focus "clicked"
text="The quick brown fox jumps over 13 lazy dogs, & Zoë's \"cat\"?"
desktop type "$text"
wait_until 60 has_focus "typed $text"
expect "windows" 1 "$(desktop windows | wc -l)"
desktop screenshot "$TMPL_EVIDENCE/chromium.png"
