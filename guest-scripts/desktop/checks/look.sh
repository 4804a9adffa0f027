# shellcheck shell=bash
# What the desktop's checks share.
# shellcheck source=guest-scripts/common/check.sh
. "$TMPL_SRC/guest-scripts/common/check.sh"
# shellcheck source=guest-scripts/common/wait.sh
. "$TMPL_SRC/guest-scripts/common/wait.sh"

# open_window COMMAND...: the window closes when the check ends. A failed check leaves a picture.
open_window() {
    setsid "$@" </dev/null >&2 &
    window=$!
    trap close_window EXIT
}

close_window() {
    (($? == 0)) || desktop screenshot "$TMPL_EVIDENCE/failure.png"
    kill -- "-$window" 2>/dev/null || true
    wait "$window" || true
}

has_focus() {
    desktop focused | grep -F -- "$1"
}

size_of() {
    /usr/bin/python3 -c 'import sys, PIL.Image; print(*PIL.Image.open(sys.argv[1]).size, sep="x")' "$1"
}

# picture_shows RRGGBB PIXELS FILE: whether at least that many pixels are close to that colour.
picture_shows() {
    /usr/bin/python3 "$TMPL_SRC/guest-scripts/desktop/checks/colour.py" "$@"
}

screen_shows() {
    desktop screenshot "$3" && picture_shows "$@"
}
