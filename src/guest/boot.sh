#!/bin/sh
# /etc/tmpl/boot: as root, once in every fork. Runs each template's `start`, the oldest ancestor's
# first, and waits for its `ready`. /run/tmpl-ready then exists.
set -u
# shellcheck source=/dev/null
. /etc/tmpl/env

if [ -w /etc/machine-id ] && [ ! -s /etc/machine-id ] && IFS=- read -r a b c d e </proc/sys/kernel/random/uuid; then
    echo "$a$b$c$d$e" >/etc/machine-id
fi

shell=/bin/sh
if command -v bash >/dev/null; then shell=bash; fi
for start in /etc/tmpl/stages/*.start; do
    # Services keep their output open long after the caller has gone, so it goes to a file.
    if [ -s "$start" ]; then
        "$shell" -e "$start" </dev/null >>/run/tmpl-start.log 2>&1 || exit
    fi
    ready=${start%.start}.ready
    if [ -s "$ready" ]; then
        until "$shell" -e "$ready" </dev/null >/run/tmpl-waiting 2>&1; do
            sleep 0.02 2>/dev/null || sleep 1
        done
        rm /run/tmpl-waiting
    fi
done
: >/run/tmpl-ready
