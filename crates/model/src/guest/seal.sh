#!/bin/sh
# seal.sh FOLDER: the last layer of a build. Bakes in how a fork starts, with new inputs in FOLDER, drops whatever
# two forks must not share or nobody needs, and prints the installed packages and the facts that steps left.
set -eu

[ ! -s /etc/machine-id ] || : >/etc/machine-id
[ -L /var/lib/dbus/machine-id ] || set -- "$@" /var/lib/dbus/machine-id
rm -rf "$@" /etc/ssh/ssh_host_*_key /etc/ssh/ssh_host_*_key.pub \
    /etc/dropbear/dropbear_*_host_key /var/lib/systemd/random-seed /var/lib/systemd/credential.secret \
    /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb

cp -R /tmpl/payload/. /etc/tmpl
# Login shells are given an empty environment.
if [ -d /etc/profile.d ]; then
    echo '. /etc/tmpl/env' >/etc/profile.d/tmpl.sh
fi
if [ -s /etc/tmpl/env ]; then
    hook=/etc/tmpl/env
    [ ! -d /etc/profile.d ] || hook="$hook|^[^#]*profile\.d"
    grep -qsE "$hook" /etc/profile || printf '\n. /etc/tmpl/env\n' >>/etc/profile
fi

if command -v dpkg-query >/dev/null; then
    # shellcheck disable=SC2016
    dpkg-query -W -f '${db:Status-Status} ${binary:Package} ${Version}\n'
    kind=deb
elif [ -f /lib/apk/db/installed ]; then
    awk '/^P:/ { name = substr($0, 3) } /^V:/ { print "installed", name, substr($0, 3) }' /lib/apk/db/installed
    kind=apk
elif [ -d /var/lib/rpm ] && command -v rpm >/dev/null; then
    rpm -qa --queryformat 'installed %{NAME} %{EVR}\n'
    kind=rpm
fi
if [ -f /etc/os-release ]; then
    # shellcheck source=/dev/null
    (. /etc/os-release && printf 'fact system\nline %s\n' "${kind:-generic} ${ID:-linux} ${VERSION_ID:-}") || :
fi
for fact in /etc/tmpl/facts/*; do
    [ -f "$fact" ] || continue
    printf 'fact %s\n' "${fact##*/}"
    while IFS= read -r line || [ -n "$line" ]; do printf 'line %s\n' "$line"; done <"$fact"
done
exec rm -rf /tmpl
