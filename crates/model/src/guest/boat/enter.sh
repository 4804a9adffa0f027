#!/bin/sh
# As root, before a build's first step. Notes how the machine stands, for settle.sh
# and finish.sh. Prints "started" if the parent's `start` ran before tmpl could hold it back.
set -eu
state=/run/tmpl-boat

if [ -e "$state/began" ]; then
    echo started
    [ ! -d /run/systemd/system ] || systemctl stop tmpl-start.service
fi

# boat has put its own files back over the parent's.
[ ! -x /etc/tmpl/boat-start ] || /etc/tmpl/boat-start local-bin
ls -A /usr/local/bin >"$state/local-bin"

# The seal removes these, and boat must not carry that removal into forks, which get their own.
mkdir -p "$state/identity"
for file in /etc/machine-id /etc/ssh/ssh_host_*; do
    [ ! -f "$file" ] || cp -p --parents "$file" "$state/identity"
done

if [ ! -e /usr/sbin/policy-rc.d ]; then
    # Installing a package must not start its service.
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod 755 /usr/sbin/policy-rc.d
    : >"$state/policy"
fi

find /tmp /run -mindepth 1 -maxdepth 1 >"$state/volatile"
find /run/lock -type d >"$state/locks" 2>/dev/null || :
for name in hosts hostname resolv.conf; do
    cat "/etc/$name" >"$state/$name" 2>/dev/null || :
done
# After those notes, so that what the parent kept counts as the steps' own.
[ ! -x /etc/tmpl/boat.d/00-unsaved ] || /etc/tmpl/boat.d/00-unsaved
: >"$state/entered"
