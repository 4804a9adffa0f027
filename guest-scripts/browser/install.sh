#!/usr/bin/env bash
# Installs Playwright for the system's Python, and makes it find the distribution's browser.
set -euo pipefail
# shellcheck source=guest-scripts/common/chromium.sh
. "$TMPL_SRC/guest-scripts/common/chromium.sh"

# pip installs under /usr/local, and leaves the distribution's own packages alone.
/usr/bin/python3 -m pip install --quiet --no-cache-dir --root-user-action ignore --break-system-packages \
    --ignore-installed --only-binary :all: --require-hashes \
    --requirement "$TMPL_SRC/guest-scripts/browser/requirements.txt"

# Playwright looks for browsers where a variable says, and a caller may pass on no variables at all.
# Its driver always starts through this file, so the variable is set there.
driver=$(/usr/bin/python3 -c 'import playwright; print(playwright.__path__[0])')/driver
mv "$driver/node" "$driver/node-itself"
install -m 755 "$TMPL_SRC/guest-scripts/browser/node.sh" "$driver/node"

chromium=$(find_chromium)
/usr/bin/python3 "$TMPL_SRC/guest-scripts/browser/link.py" "$chromium"
fc-cache --system-only
