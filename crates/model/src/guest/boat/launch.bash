# shellcheck shell=bash
# launch.bash JOB MARK USER CWD FLAGS COUNT VARIABLE... ARG...: as root. Gives a command what boat's API lacks:
# a user, an environment and secrets. Uploads are at JOB.*.
job=$1 mark=$2 who=$3 cwd=$4 flags=$5 count=$6
variables=("${@:7:count}")
shift $((6 + count))
mkdir -p /run/tmpl-boat
cd / || exit

secrets=()
if [[ $flags == *secrets* ]]; then
    mapfile -d '' secrets <"$job.secrets" || exit 125
    rm "$job.secrets"
fi

user=${who%%:*}
if IFS=: read -r name _ uid gid _ home _ < <(getent passwd "$user"); then
    become=(--init-groups)
elif [[ $user =~ ^[0-9]+$ ]]; then
    name=$user uid=$user gid=0 home=/ become=(--groups=0)
else
    echo "the guest has no user \`$user\`" >&2
    exit 126
fi
# As in Docker, only a user who is given without a group has all of their groups.
if [[ $who == *:* ]]; then
    group=${who#*:}
    IFS=: read -r _ _ gid _ < <(getent group "$group") || gid=$group
    if [[ ! $gid =~ ^[0-9]+$ ]]; then
        echo "the guest has no group \`$group\`" >&2
        exit 126
    fi
    become=(--groups="$gid")
fi
[[ $flags != *confined* ]] || become+=(--no-new-privs --bounding-set=-all --inh-caps=-all)

# Secrets come by descriptor, to stay out of argument lists. With -p, bash leaves BASH_ENV to the command.
# Any variable could be one of the command's, so none is set outside a subshell.
# shellcheck disable=SC2016
enter='eval "$(while IFS= read -r -d "" -u 3 pair && [[ $pair ]]; do printf "export %q\n" "$pair"; done)"
unset OLDPWD; exec -- "$@" 3<&-'
command=(setpriv --reuid="$uid" --regid="$gid" "${become[@]}"
    env -i HOME="${home:-/}" USER="$name" LOGNAME="$name" "${variables[@]}" PWD="$cwd" /bin/bash --norc -p -c "$enter" tmpl "$@")

# boat keeps output for 90 days.
# shellcheck disable=SC2317
mask() {
    local LC_ALL=C line part parts
    mapfile -t parts < <(printf '%s\n' "${secrets[@]#*=}" | sed 's/^[[:space:]]*//; s/[[:space:]]*$//' | grep '....')
    while IFS= read -r line || [[ $line ]]; do
        for part in "${parts[@]}"; do line=${line//"$part"/***}; done
        printf '%s\n' "$line"
    done
}

# Waits until the relay $1 has emptied the pipe $2, which a service that the command started may still hold.
drain() {
    local idle=0 turns=0
    while [[ -e /proc/$1 ]] && ((idle < 30 && turns++ < 30000)); do
        read -r -t 0 -u "$2" || ((++idle))
        sleep 0.005
    done
}

# A pipe rather than boat's log file, so that any user can open /dev/stderr, and doing so truncates nothing.
relay='cat'
((${#secrets[@]} == 0)) || relay=mask
exec 4> >("$relay") </dev/null
out=$!
chmod 666 /proc/$$/fd/4
# What sudo has said so far was no failure.
echo tmpl: launched >&2
exec 5</proc/$$/fd/4 6>&2 2>/dev/null

(
    # Linux no longer enforces this limit, and every descendant inherits it, daemons too: it marks them.
    [[ ! $mark ]] || ulimit -S -x "$mark"
    umask 022
    # As root, like the agent and Docker: a check with a user of its own inherits a `cwd` that may be closed to it.
    cd -- "$cwd" 2>&4 || exit 126
    exec 3< <(exec 4>&- 6>&- && printf '%s\0' "${secrets[@]}")
    exec "${command[@]}" >&4 2>&4 4>&- 5<&- 6>&-
)
status=$?
exec 4>&-
drain "$out" 5
# boat loses the exit code if its agent restarts.
echo "tmpl: exited $status" >&6
exit "$status"
