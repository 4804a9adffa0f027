#!/bin/sh
# run.sh KIND FILE ARG...: as the job's user. Runs a script so that its failing line can be told.
# KIND is "inline", "bare" (no shebang), or "sh" and the flags of its shebang.
kind=$1
shift

case $kind in
inline) flags=-e ;;
bare) flags=+e ;;
*) flags=${kind#sh} ;;
esac
if [ "${kind#sh}" = "$kind" ] && command -v bash >/dev/null; then
    exec bash "$flags" "$@"
fi
# BusyBox has an ERR trap, which knows the line but not the file. dash has neither.
# shellcheck disable=SC3047
if [ -e /tmpl/one-file ] && command trap - ERR 2>/dev/null; then
    # shellcheck disable=SC2016
    exec /bin/sh "${flags:-+e}" -c 'trap '\''printf "%s %s %s\t/\t%s:%s\n" $? $$ $PPID "$LINENO" "$0" >>/tmpl/failures'\'' ERR; . "$0"' "$@"
fi
exec /bin/sh "${flags:-+e}" "$@"
