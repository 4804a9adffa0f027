#!/usr/bin/env bash
# Fetches the two things that a `packages` step cannot bring.
set -euo pipefail

/usr/bin/python3 -m pip install --quiet --no-cache-dir --root-user-action ignore --only-binary :all: --require-hashes \
    --target /opt/desktop/cua --requirement "$TMPL_SRC/guest-scripts/desktop/requirements.txt"
chmod 755 /opt/desktop/cua/cua_driver/bin/cua-driver

# noVNC is static files, but its package depends on Node and on parts of OpenStack.
cd "$(mktemp -d)"
chown _apt .
apt-get update -qq
apt-get download -qq novnc
dpkg-deb --extract novnc_*.deb unpacked
cp -R unpacked/usr/share/novnc /opt/desktop/novnc
cp unpacked/usr/share/doc/novnc/copyright /opt/desktop/novnc/
