#!/bin/sh
# Stands before apt's own http and https methods during a job. apt hands a method all its settings, however
# they were given, so this is the one place where every other choice of a proxy can be dropped.
set -efu
export http_proxy='@PROXY@' https_proxy='@PROXY@' no_proxy='@DIRECT@'
PATH=/usr/bin:/bin

# Whether a setting gives a proxy's address for one host, and that is none of the pinned archive's.
# shellcheck disable=SC2043
is_for_a_vendor() {
    setting=$(printf %s "$1" | tr '[:upper:]' '[:lower:]')
    case $setting in *::proxy::*=*://*) ;; *) return 1 ;; esac
    for host in @PINNED@; do
        case ${setting%%=*} in *[:.]"$host") return 1 ;; esac
    done
}

# Not a pipeline: apt must see the method itself end.
folder=$(TMPDIR=/tmp mktemp -d)
mkfifo "$folder/messages"
exec 3<&0
while IFS= read -r line; do
    case ${line%%=*} in
    Proxy:*) ;;
    Config-Item:*::[Hh][Tt][Tt][Pp]*::[Pp][Rr][Oo][Xx][Yy]*) ! is_for_a_vendor "$line" || printf '%s\n' "$line" ;;
    *) printf '%s\n' "$line" ;;
    esac
done <&3 >"$folder/messages" &
exec <"$folder/messages" 3<&-
rm -r "$folder"
exec "/usr/lib/apt/methods/${0##*/}"
