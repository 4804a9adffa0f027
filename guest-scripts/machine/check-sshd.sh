#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=guest-scripts/common/check.sh
. "$TMPL_SRC/guest-scripts/common/check.sh"

offered=$(ssh-keyscan -T 60 -t ed25519 127.0.0.1 | awk '$2 == "ssh-ed25519" { print $3 }')
expect "sshd's key" "$(cut -d ' ' -f 2 /etc/ssh/ssh_host_ed25519_key.pub)" "$offered"
