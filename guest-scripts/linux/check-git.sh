#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=guest-scripts/common/check.sh
. "$TMPL_SRC/guest-scripts/common/check.sh"

cd "$(mktemp -d)"
git init --quiet
echo "one" >notes.txt
git add notes.txt
git commit --quiet --message "Añadir notas"
expect "commit" "box: Añadir notas" "$(git log --format='%an: %s')"
expect "branch" main "$(git branch --show-current)"
