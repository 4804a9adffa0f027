#!/bin/sh
# finish.sh SURVEY NETWORK: as root, at the end of a step. Leaves only folders in /run, and copies what the step
# changed of the files that Docker lends. Prints 1 if that is the network's resolver, or else 0, and then the survey.
set -eu
lent=/dev/.tmpl-lent kept=/etc/tmpl/docker resolver=0 mounts=' '

# Nothing may write from here on. The init survives this.
kill -KILL -1 2>/dev/null || :

while read -r _ _ _ _ point _; do mounts="$mounts$point "; done </proc/self/mountinfo
remove_files() {
    for path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
        case $mounts in *" $path "*) continue ;; esac
        if [ -d "$path" ] && [ ! -L "$path" ]; then
            remove_files "$path"
        elif [ -e "$path" ] || [ -L "$path" ]; then
            rm -f "$path"
        fi
    done
}
remove_files /run
# It would say that systemd is running.
[ ! -d /run/systemd/system ] || rm -r /run/systemd/system

for name in hosts hostname resolv.conf; do
    if [ ! -f $lent/$name ] || [ "$(cat /etc/$name && echo .)" = "$(cat $lent/$name && echo .)" ]; then
        continue
    elif [ $name = resolv.conf ] && [ "$2" != none ]; then
        resolver=1
        continue
    fi
    (umask 022 && mkdir -p $kept && cat /etc/$name >$kept/$name)
    # The container's own address is another each time.
    [ $name != hosts ] || sed '/[[:space:]]tmpl\( .*\)\{0,1\}$/d' /etc/hosts >$kept/hosts
done

printf %s $resolver
rm -f /tmp/.tmpl-survey
# shellcheck disable=SC2059
printf "$1" >/tmp/.tmpl-survey
chmod 500 /tmp/.tmpl-survey
exec /tmp/.tmpl-survey
