#!/bin/sh
# run.sh SHELL FLAGS FILE ARG...: as the job's user. Runs a script so that its failing line can be told.
# SHELL is "sh", or "bash" for bash if the guest has it. No variable is set, since any could be the job's.
if [ "$1" = bash ] && command -v bash >/dev/null; then
    exec "$@"
fi
shift
# BusyBox has an ERR trap, which knows the line but not the file. dash has neither.
# shellcheck disable=SC3047
if [ -e /tmpl/one-file ] && command trap - ERR 2>/dev/null; then
    # shellcheck disable=SC2016
    exec /bin/sh -c 'set "$1"; shift 2; trap '\''printf "%s %s %s\t/\t%s:%s\n" $? $$ $PPID "$LINENO" "$0" >>/tmpl/failures'\'' ERR; . "$0"' "$2" "$@"
fi
exec /bin/sh "$@"
