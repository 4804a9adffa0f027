#!/bin/sh
# exec.sh USER FOLDER UNSET STREAMS COMMAND...: gives a command what `docker exec` cannot. It first
# prints its process id, and then reads secrets from stdin: lines of NAME=VALUE, and an empty one.
# Its own variables are named so that they can be none of the command's.
umask 022
if [ "$4" = merged ]; then exec 2>&1; fi
if ! cd -- "$2" 2>/dev/null; then
    if [ -d "$2" ]; then echo closed-folder; else echo no-folder; fi
    exit 1
fi
# shellcheck disable=SC2086
unset OLDPWD $3

__name=$1 __home=/
case $1 in root | 0) __name=root __home=/root ;; esac
if [ -f /etc/passwd ] && [ -r /etc/passwd ]; then
    while IFS=: read -r __listed __skip __uid __skip __skip __folder __skip; do
        if [ "$1" = "$__listed" ] || [ "$1" = "$__uid" ]; then
            __name=$__listed __home=$__folder
            break
        fi
    done </etc/passwd
fi
export HOME="${HOME-$__home}" USER="${USER-$__name}" LOGNAME="${LOGNAME-$__name}"

if [ "$4" = terminal-with-secrets ]; then stty -echo || exit; fi
echo "pid $$"
if [ "$4" != terminal ]; then
    while IFS= read -r __line && [ -n "$__line" ]; do
        __line=$(printf '%b.' "$__line")
        export "${__line%.}"
    done
fi
if [ "$4" = terminal-with-secrets ]; then stty echo; fi
shift 4
exec "$@"
