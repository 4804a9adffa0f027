#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=guest-scripts/desktop/checks/look.sh
. "$TMPL_SRC/guest-scripts/desktop/checks/look.sh"

sees() {
    /opt/desktop/lib/mcp.py list_windows | grep -F "$1"
}

cd "$(mktemp -d)"
echo "Seen over MCP." >seen.txt
open_window mousepad --disable-server seen.txt
wait_until 60 sees seen.txt
/opt/desktop/lib/mcp.py get_desktop_state | jq -r '.content[] | select(.type == "image").data' |
    base64 --decode >"$TMPL_EVIDENCE/cua.png"
picture_shows ffffff 20000 "$TMPL_EVIDENCE/cua.png"
