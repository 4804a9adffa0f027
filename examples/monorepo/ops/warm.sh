#!/bin/sh
# Of the services, only their lock files are read, so only those are inputs.
set -eu
cd "$TMPL_SRC"

for lock in services/*/requirements.lock; do
    pip download --no-cache-dir --require-hashes --dest /opt/store -r "$lock"
done
