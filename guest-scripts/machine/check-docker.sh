#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=guest-scripts/common/check.sh
. "$TMPL_SRC/guest-scripts/common/check.sh"

expect "box's groups" "docker kvm" "$(id -nG | tr ' ' '\n' | grep -xE 'docker|kvm' | sort | xargs)"

cd "$(mktemp -d)"
cc -static -o hello "$TMPL_SRC/guest-scripts/linux/hello/hello.c" -lm
image=$(tar -c hello | docker import -)
trap 'docker image rm "$image" >/dev/null' EXIT
expect "the container's output" "hello, 12" "$(docker run --rm --pull never "$image" /hello 144)"
