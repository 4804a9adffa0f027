#!/bin/sh
set -eu
cd "$(dirname "$0")/ops/tmpl"

tmpl build toolchain
tmpl inputs toolchain

# The fork has no network, and the store is all that it needs.
tmpl run toolchain --mount ../../services/api:/work -e PYTHONPATH=/tmp/site -- \
    sh -c 'pip install -q --target /tmp/site -r requirements.lock && python3 app.py bücher.example'
