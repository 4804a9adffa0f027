#!/bin/sh
# Stands before apt's own http and https methods during a job. apt hands a method all its settings, however
# they were given, so this is the one place where every other choice of a proxy can be dropped.
set -eu
export http_proxy='@PROXY@' https_proxy='@PROXY@' no_proxy='@DIRECT@'
PATH=/usr/bin:/bin

# Not a pipeline: apt must see the method itself end.
folder=$(TMPDIR=/tmp mktemp -d)
mkfifo "$folder/messages"
exec 3<&0
while IFS= read -r line; do
    case ${line%%=*} in
    Config-Item:*::[Hh][Tt][Tt][Pp]*::[Pp][Rr][Oo][Xx][Yy]* | Proxy:*) ;;
    *) printf '%s\n' "$line" ;;
    esac
done <&3 >"$folder/messages" &
exec <"$folder/messages" 3<&-
rm -r "$folder"
exec "/usr/lib/apt/methods/${0##*/}"
