#!/bin/sh
# report.sh FILE before|installed|changes [CACHE...]: as root, around a step that has secrets. Writes to FILE
# what the search for them needs to know. A file, since a provider may keep a command's output.
set -eu
umask 077
exec >"$1"
report=$2 since=/run/.tmpl-since words=/run/.tmpl-words
shift 2

listed_by_packages() {
    find /var/lib/dpkg/info -name '*.list' -newer $since -exec cat {} + || :
    awk '/^F:/ { print folder = "/" substr($0, 3) } /^R:/ { print folder "/" substr($0, 3) }' /lib/apk/db/installed || :
    [ ! -d /var/lib/rpm ] || rpm -qal || :
}

case $report in
before)
    # The lines and the names that have one of the short secrets in $WORDS. Whatever is missed counts as new.
    : >$since
    [ -n "${WORDS-}" ] || exit 0
    # BusyBox's find compares whole seconds, and all that the step writes must be newer.
    sleep 1
    printf '%s\n' "$WORDS" >$words
    # BusyBox's grep would read all the holes of a sparse file, so those of 64 MiB or more are missed.
    find / -xdev -path /tmp -prune -o -type f -size -131072 -exec grep -InsFf $words /dev/null {} + 2>/dev/null || :
    find / -xdev 2>/dev/null | grep -Ff $words | sed 's/$/:0:/'
    rm $words
    ;;
installed)
    # A package's files keep the time that they have in it, until something writes to them.
    # shellcheck disable=SC2016
    listed_by_packages 2>/dev/null | tr '\n' '\0' |
        xargs -0 sh -c '[ $# = 0 ] || find "$@" -prune \( ! -type f -o ! -newer "$0" \)' $since 2>/dev/null || :
    ;;
changes)
    # For a machine that goes on to other steps, and has GNU's tools: a tar of all that this one wrote.
    # Its caches end with it.
    for cache; do
        shift
        set -- "$@" -o -samefile "$cache/"
    done
    [ -f $since ]
    find / \( -path /proc -o -path /sys -o -path /dev -o -path /run -o -path /tmp -o -path /home/user/.ascii "$@" \) \
        -prune -o -cnewer $since -print0 2>/dev/null |
        tar --create --sparse --null --no-recursion --xattrs --xattrs-include='*' --ignore-failed-read \
            --warning=none --use-compress-program='gzip -1' --file - --files-from - || [ $? = 1 ]
    ;;
esac
