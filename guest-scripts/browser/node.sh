#!/bin/sh
export PLAYWRIGHT_BROWSERS_PATH="${PLAYWRIGHT_BROWSERS_PATH:-/opt/playwright}"
export PATH="${PATH:-/usr/local/bin:/usr/bin:/bin}"
# Node dies for a user who has neither HOME nor an entry in /etc/passwd.
[ -n "${HOME-}" ] || getent passwd "$(id -u)" >/dev/null || export HOME=/tmp
exec "$0-itself" "$@"
