#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=guest-scripts/common/check.sh
. "$TMPL_SRC/guest-scripts/common/check.sh"

cd "$(mktemp -d)"
cc -Wall -Werror -o hello "$TMPL_SRC/guest-scripts/linux/hello/hello.c" -lm
expect "output" "hello, 12" "$(./hello 144)"
