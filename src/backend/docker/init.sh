#!/bin/sh
# init.sh PROGRAM SECONDS KIND NETWORK: a machine's first process. It reaps orphans, and ends with its stdin, that is
# with tmpl. Given a line instead, it goes on until SECONDS after it began. KIND is step, fork or read-only.
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
set -e
umask 022
[ -d /run ] || mkdir /run
# shellcheck disable=SC2059
printf "$1" >/run/.tmpl-confine
chmod 555 /run/.tmpl-confine
chmod 1777 /tmp
[ -d /run/lock ] || mkdir -m 1777 /run/lock
# See lent.rs.
kept=/etc/tmpl/docker
if [ -d $kept ] && [ "$3" != read-only ]; then
    own=$(sed -n '/[[:space:]]tmpl\( .*\)\{0,1\}$/p' /etc/hosts)
    [ ! -f $kept/hosts ] || { printf %s "${own:+$own
}" && cat $kept/hosts; } >/etc/hosts
    [ ! -f $kept/hostname ] || cat $kept/hostname >/etc/hostname
    [ ! -f $kept/resolv.conf ] || [ "$4" != none ] || cat $kept/resolv.conf >/etc/resolv.conf
fi
if [ "$3" = step ]; then
    mkdir /dev/.tmpl-lent
    for name in hosts hostname resolv.conf; do
        [ ! -f /etc/$name ] || cat /etc/$name >/dev/.tmpl-lent/$name
    done
fi
[ -z "$2" ] || end=$(($(date +%s) + $2))
read -r kernel 2>/dev/null </proc/sys/kernel/osrelease || kernel=$(uname -r)
echo "ready $kernel"
set +e
# However the fork ends, the caller gets what root wrote in their mounts.
# shellcheck source=/dev/null
[ ! -e /.tmpl/hand-back ] || trap '. /.tmpl/hand-back' EXIT

# Only `wait` reaps, so children do the waiting. One that the guest kills is replaced.
exec 3<&0 >/dev/null 2>&1
until
    read -r _ <&3 &
    wait $!
do
    [ $? -gt 128 ] || exit 0
done
while left=$((end - $(date +%s))) && [ "$left" -gt 0 ]; do
    sleep "$left" &
    wait $!
done
