#!/bin/sh
# /etc/tmpl/enter COMMAND...: the entrypoint of the image. As root, brings the fork up, and then
# becomes COMMAND as the template's user. Without a command it is a shell if there is input for one,
# and otherwise it waits, so that the services stay up.
# Any variable could be one of the command's, so none is set outside a subshell.
# shellcheck disable=SC2016,SC2034 source=/dev/null
set -eu

# The template's PATH need not have the system's tools.
locate() (
    PATH=/usr/sbin:/usr/bin:/sbin:/bin:${PATH-}
    command -v "$1"
)
tool() (
    program=$(locate "$1") && shift && exec "$program" "$@"
)

# setting user|cwd
setting() (
    . /etc/tmpl/fork
    eval "printf '%s\n' \"\$$1\""
)

# names WORD NAME NUMBER: whether WORD stands for that user or group.
names() {
    case $1 in *[!0-9]*) [ "$1" = "$2" ] ;; *) [ "$1" -eq "$3" ] 2>/dev/null ;; esac
}

# look_up USER[:GROUP]: for a subshell. Sets name, home, uid, gid and groups by Docker's rules: a number need not
# be listed, and only a user who is given without a group has all of their groups.
look_up() {
    name=${1%%:*} uid=${1%%:*} gid=0 home=/ listed='' groups=''
    case $name in root | 0) name=root uid=0 home=/root ;; esac
    [ ! -r /etc/passwd ] || while IFS=: read -r entry _ number primary _ folder _ || [ -n "$entry" ]; do
        names "$uid" "$entry" "$number" || continue
        name=$entry uid=$number gid=$primary home=${folder:-/} listed=$entry
        break
    done </etc/passwd
    case $1 in *:*) gid=${1#*:} listed='' ;; esac
    [ ! -r /etc/group ] || while IFS=: read -r entry _ number members || [ -n "$entry" ]; do
        if names "$gid" "$entry" "$number"; then
            gid=$number
        elif [ -n "$listed" ]; then
            case ,$members, in *,"$listed",*) groups=$groups,$number ;; esac
        fi
    done </etc/group
    groups=$gid$groups
}

# account USER home|name
account() (
    look_up "$1"
    eval "printf '%s\n' \"\$$2\""
)

introduce() {
    export HOME="${HOME-$(account "$1" home)}" USER="${USER-$(account "$1" name)}"
    export LOGNAME="${LOGNAME-$(account "$1" name)}"
}

# switch_to USER: prints the words that run a command as USER. Each of these programs becomes the command,
# which so gets the container's signals.
switch_to() (
    look_up "$1"
    case $uid$gid in *[!0-9]*)
        echo "tmpl: the image has no user or group \`$1\`" >&2
        exit 126
        ;;
    esac
    if [ "$uid:$groups" = 0:0 ]; then
        return
    elif tool setpriv --version >/dev/null 2>&1; then
        echo "$(locate setpriv) --reuid $uid --regid $gid --groups $groups --"
    elif tool chroot --version >/dev/null 2>&1; then
        echo "$(locate chroot) --skip-chdir --userspec $uid:$gid --groups $groups /"
    elif [ -n "$listed" ]; then
        echo "$(locate su) -m -s /bin/sh -- '$listed' -c 'exec \"\$@\"' sh"
    elif tool start-stop-daemon --help 2>&1 | tool grep -q BusyBox; then
        # nsenter would leave the primary group out of the list of groups.
        echo "$(locate start-stop-daemon) -S -p /dev/null -c :$gid -x $(locate nsenter) -- -F -S $uid --"
    else
        echo "$(locate nsenter || echo nsenter) -F -S $uid -G $gid --"
    fi
)

# become USER COMMAND...
become() {
    introduce "$1"
    set -- "$(switch_to "$1" || echo false)" "$@"
    eval "shift 2; exec $1 \"\$@\""
}

# A base need not have /tmp, and a layer then has at most a place to mount one. A read-only root stays as it is.
[ -k /tmp ] || { tool mkdir -p /tmp && tool chmod 1777 /tmp; } 2>/dev/null || :

if [ -n "${TMPL_IMAGE_CONFIG-}" ]; then
    # The runtime has set HOME for whoever it started. Any other value is the template's or the caller's.
    case ${HOME-} in / | "$(account "$(tool id -u)" home)") unset HOME ;; esac
    unset TMPL_IMAGE_CONFIG
else
    # The root was started without the image's configuration, so these describe the runtime or the host.
    unset PATH HOME USER LOGNAME
    [ "$PWD" != / ] || { tool mkdir -p "$(setting cwd)" && cd "$(setting cwd)"; }
fi
. /etc/tmpl/defaults

if [ $# = 0 ]; then
    if [ ! -t 0 ] && [ ! -p /dev/stdin ]; then
        set -- /bin/sh -c 'trap "exit 0" INT TERM; while :; do "$0" 86400 & wait $!; done' "$(locate sleep)"
    elif command -v bash >/dev/null; then
        set -- bash
    else
        set -- /bin/sh
    fi
fi

if [ "$(tool id -u)" != 0 ]; then
    [ ! -d /etc/tmpl/stages ] || echo "tmpl: the template's \`start\` needs root, and was not run" >&2
    introduce "$(tool id -u)"
    exec "$@"
fi

(cd / && become root /bin/sh /etc/tmpl/boot) || {
    set -- $?
    echo "tmpl: the template's \`start\` failed" >&2
    tool tail -n 15 /run/tmpl-start.log >&2 || :
    exit "$1"
}
become "$(setting user)" "$@"
