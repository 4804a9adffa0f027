#!/bin/sh
export PLAYWRIGHT_BROWSERS_PATH="${PLAYWRIGHT_BROWSERS_PATH:-/opt/playwright}"
export PATH="${PATH:-/usr/local/bin:/usr/bin:/bin}"
exec "$0-itself" "$@"
