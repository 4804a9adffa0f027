#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=guest-scripts/desktop/checks/look.sh
. "$TMPL_SRC/guest-scripts/desktop/checks/look.sh"

cd "$(mktemp -d)"
: >note.txt
open_window mousepad --disable-server note.txt
wait_until 60 has_focus note.txt

text='Typed by a program: 6 * 7 = 42, "quoted" & <done>.'
desktop type "$text"
desktop key ctrl+s
wait_until 60 test -s note.txt
desktop screenshot "$TMPL_EVIDENCE/mousepad.png"
expect "the saved text" "$text" "$(<note.txt)"
