#!/usr/bin/env bash
set -euo pipefail

env -i /usr/bin/python3 "$TMPL_SRC/guest-scripts/browser/drive.py" "$TMPL_EVIDENCE/page.png"
