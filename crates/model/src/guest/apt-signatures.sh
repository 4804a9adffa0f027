#!/bin/sh
# Stands before apt's own gpgv and sqv methods during a job. An index that has a hash of the lock's had its
# signature checked when the lock was made, and its key may have expired since. Any other goes to apt's method.
set -efu
PATH=/usr/bin:/bin
indexes='@INDEXES@'
[ ! -f "${0%/*}/recorded" ] || indexes="$indexes $(cat "${0%/*}/recorded")"

is_pinned() {
    sum=$(sha256sum 2>/dev/null <"$1") || return 1
    case " $indexes " in *" ${sum%% *} "*) ;; *) return 1 ;; esac
}

# Not a pipeline: apt must see the method itself end. It asks one thing at a time, so the answers do not mix.
folder=$(TMPDIR=/tmp mktemp -d)
mkfifo "$folder/messages"
exec 3<&0 4>&1
while IFS= read -r line; do
    case $line in
    '600 '*) request=$line uri='' file='' ;;
    *) printf '%s\n' "$line" && continue ;;
    esac
    while IFS= read -r line && [ -n "$line" ]; do
        request="$request
$line"
        case $line in
        'URI: '*) uri=${line#* } ;;
        'Filename: '*) file=${line#* } ;;
        esac
    done
    if is_pinned "$file"; then
        printf '201 URI Done\nURI: %s\nFilename: %s\nSigned-By: tmpl\n\n' "$uri" "$file" >&4
    else
        printf '%s\n\n' "$request"
    fi
done <&3 >"$folder/messages" &
exec <"$folder/messages" 3<&- 4>&-
rm -r "$folder"
exec "/usr/lib/apt/methods/${0##*/}"
