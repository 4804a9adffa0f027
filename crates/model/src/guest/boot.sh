#!/bin/sh
# /etc/tmpl/boot: as root, once in every fork. Runs each template's `start`, the oldest ancestor's
# first, and waits for its `ready`. /run/tmpl-ready then exists.
# Any variable could be one of the template's, so none is set outside a subshell.
set -u
# shellcheck source=/dev/null
. /etc/tmpl/env

# The template's PATH need not have the system's tools.
tool() (
    PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH
    exec "$@"
)

run_stage() {
    if command -v bash >/dev/null; then bash -e "$1"; else /bin/sh -e "$1"; fi </dev/null
}

# A container that is restarted or committed still has its /run.
[ ! -e /run/tmpl-ready ] || tool rm -f /run/tmpl-ready

if [ -w /etc/machine-id ] && [ ! -s /etc/machine-id ]; then
    (IFS=- read -r a b c d e </proc/sys/kernel/random/uuid && echo "$a$b$c$d$e" >/etc/machine-id)
fi

set -- /etc/tmpl/stages/*.start
while [ $# != 0 ]; do
    # Services keep their output open long after the caller has gone, so it goes to a file.
    if [ -s "$1" ]; then
        run_stage "$1" >>/run/tmpl-start.log 2>&1 || exit
    fi
    if [ -s "${1%.start}.ready" ]; then
        until run_stage "${1%.start}.ready" >/run/tmpl-waiting 2>&1; do
            tool sleep 0.02 2>/dev/null || tool sleep 1
        done
        tool rm /run/tmpl-waiting
    fi
    shift
done
: >/run/tmpl-ready
