#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=guest-scripts/common/check.sh
. "$TMPL_SRC/guest-scripts/common/check.sh"
# shellcheck source=guest-scripts/common/wait.sh
. "$TMPL_SRC/guest-scripts/common/wait.sh"

cd "$(mktemp -d)"
python3 -m venv venv
venv/bin/pip --version
venv/bin/python -c 'import json, ssl; print(json.dumps({"roots": ssl.create_default_context().cert_store_stats()["x509_ca"]}))' >data.json

tmux -L check new-session -d 'exec python3 -m http.server --bind 127.0.0.1 8765'
trap 'tmux -L check kill-server' EXIT
wait_until 30 curl -fsS -o fetched.json http://127.0.0.1:8765/data.json

expect "Python trusts some certificates" true "$(jq '.roots > 0' fetched.json)"
expect "ripgrep's matches" "./fetched.json" "$(rg --files-with-matches --glob 'fetched.*' roots .)"
