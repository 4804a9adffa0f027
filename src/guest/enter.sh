#!/bin/sh
# /etc/tmpl/enter COMMAND...: the entrypoint of the image. As root, brings the fork up, and then
# becomes COMMAND as the template's user. Without a command it is a shell if there is input for one,
# and otherwise it waits, so that the services stay up.
set -eu
# shellcheck source=/dev/null
tmpl_user=$(. /etc/tmpl/fork && echo "${user:-root}")

if [ $# = 0 ]; then
    if [ ! -t 0 ] && [ ! -p /dev/stdin ]; then
        # shellcheck disable=SC2016
        set -- /bin/sh -c 'trap "exit 0" INT TERM; while :; do sleep 86400 & wait $!; done'
    elif command -v bash >/dev/null; then
        set -- bash
    else
        set -- /bin/sh
    fi
fi

if [ "$(id -u)" != 0 ]; then
    [ ! -d /etc/tmpl/stages ] || echo "tmpl: the template's \`start\` needs root, and was not run" >&2
    exec "$@"
fi

# A base need not have /tmp, and a layer then has at most a place to mount one. A read-only root stays as it is.
[ -k /tmp ] || { mkdir -p /tmp && chmod 1777 /tmp; } 2>/dev/null || :
# A container that is restarted still has its /run.
rm -f /run/tmpl-ready
(cd / && exec /bin/sh /etc/tmpl/boot) || {
    status=$?
    echo "tmpl: the template's \`start\` failed" >&2
    tail -n 15 /run/tmpl-start.log >&2 || :
    exit "$status"
}

# find_entry FILE KEY: prints the line of a user or group, by its name or number.
find_entry() {
    [ -r "$1" ] || return 0
    while IFS=: read -r name password number rest || [ -n "$name" ]; do
        if [ "$name" = "$2" ] || [ "$number" = "$2" ]; then
            echo "$name:$password:$number:$rest"
            return
        fi
    done <"$1"
}

# A subshell, since any variable that is set here could be one of the command's.
identity() (
    IFS=: read -r name _ uid gid _ home _ <<END
$(find_entry /etc/passwd "${tmpl_user%%:*}")
END
    case $tmpl_user in *:*)
        IFS=: read -r _ _ gid _ <<END
$(find_entry /etc/group "${tmpl_user#*:}")
END
        gid=${gid:-${tmpl_user#*:}}
        ;;
    esac
    echo "${uid:-${tmpl_user%%:*}}:${gid:-0}:$name:${home:-/}"
)

case $tmpl_user in root | 0) exec "$@" ;; esac
IFS=: read -r tmpl_uid tmpl_gid tmpl_name tmpl_home <<END
$(identity)
END
# The runtime has set HOME for root. Any other value is the template's or the caller's.
case ${HOME:-/root} in /root | /) export HOME="$tmpl_home" ;; esac
[ -z "$tmpl_name" ] || export USER="${USER:-$tmpl_name}" LOGNAME="${LOGNAME:-$tmpl_name}"

# Each of these becomes the command, which so gets the container's signals. A user who is named
# without a group has all of their groups.
case $tmpl_user in *:*) tmpl_name= ;; esac
if setpriv --version >/dev/null 2>&1; then
    if [ -n "$tmpl_name" ]; then set -- --init-groups -- "$@"; else set -- --clear-groups -- "$@"; fi
    exec setpriv --reuid "$tmpl_uid" --regid "$tmpl_gid" "$@"
elif chroot --version >/dev/null 2>&1; then
    exec chroot --skip-chdir --userspec "${tmpl_name:-$tmpl_uid:$tmpl_gid}" / "$@"
elif [ -n "$tmpl_name" ]; then
    # shellcheck disable=SC2016
    exec su -m -s /bin/sh -- "$tmpl_name" -c 'exec "$@"' sh "$@"
fi
exec nsenter -F -S "$tmpl_uid" -G "$tmpl_gid" -- "$@"
