#!/bin/sh
# exec.sh USER FOLDER UNSET STREAMS COMMAND...: gives a command what `docker exec` cannot. It first
# prints its process id, and then reads secrets from stdin: lines of NAME=VALUE, and an empty one.
# Any variable could be one of the command's, so none is set outside a subshell.
umask 022
if [ "$4" = merged ]; then exec 2>&1; fi
if ! cd -- "$2" 2>/dev/null; then
    if [ -d "$2" ]; then echo closed-folder; else echo no-folder; fi
    exit 1
fi
# shellcheck disable=SC2086
unset OLDPWD $3

# account USER: prints NAME:HOME.
account() (
    if [ -f /etc/passwd ] && [ -r /etc/passwd ]; then
        while IFS=: read -r name _ uid _ _ home _ || [ -n "$name" ]; do
            case $1 in
            *[!0-9]*) [ "$1" = "$name" ] ;;
            *) [ "$1" -eq "$uid" ] 2>/dev/null ;;
            esac && printf '%s:%s' "$name" "${home:-/}" && return
        done </etc/passwd
    fi
    case $1 in root | 0) echo root:/root ;; *) echo "$1:/" ;; esac
)
set -- "$(account "$1")" "$@"
export HOME="${HOME-${1#*:}}" USER="${USER-${1%%:*}}" LOGNAME="${LOGNAME-${1%%:*}}"
shift 4

terminal() (
    PATH=/usr/bin:/bin:$PATH
    exec stty "$1"
)
if [ "$1" = terminal-with-secrets ]; then terminal -echo || exit; fi
echo "pid $$"
if [ "$1" != terminal ]; then
    # The full stop keeps the newlines that a value ends with.
    while set -- "$(IFS= read -r line && printf %b "$line"; echo .)" "$@" && [ "$1" != . ]; do
        export "${1%.}"
        shift
    done
    shift
fi
if [ "$1" = terminal-with-secrets ]; then terminal echo; fi
shift
exec "$@"
