#!/bin/sh
# once.sh TAG COMMAND...: as root. After a lost answer tmpl sends a command again, and only one copy may run.
sent=/run/tmpl-boat/sent
mkdir -p $sent
if ! mkdir "$sent/$1" && [ -d "$sent/$1" ]; then
    echo "$1 has run"
    exit 125
fi
# On a full disk the command must still run, since it may make room.
echo "$1 begins" || :
shift
exec "$@"
