#!/bin/sh
# finish.sh START: as root, after the seal. Undoes enter.sh, and has every fork run the script START.
set -eu
state=/run/tmpl-boat start=$1

[ ! -e "$state/policy" ] || rm -f /usr/sbin/policy-rc.d
(cd "$state/identity" && find . -type f -exec sh -c 'for file; do cp -p "$file" "/$file"; done' sh {} +)

# boat puts its own files in /usr/local/bin back in every fork, so note what the steps did there.
kept=/var/lib/tmpl/local-bin
mkdir -p "$kept/files" "$kept/removed"
while IFS= read -r name; do
    if [ ! -e "/usr/local/bin/$name" ] && [ ! -L "/usr/local/bin/$name" ]; then
        rm -f "$kept/files/$name"
        : >"$kept/removed/$name"
    elif [ -n "$(find "/usr/local/bin/$name" -maxdepth 0 ! -type d -cnewer "$state/entered")" ]; then
        cp -a --remove-destination "/usr/local/bin/$name" "$kept/files/"
    fi
done <"$state/local-bin"
for mark in "$kept"/removed/*; do
    name=/usr/local/bin/${mark##*/}
    if [ -e "$name" ] || [ -L "$name" ]; then
        rm "$mark"
        cp -a "$name" "$kept/files/"
    fi
done

# Each sandbox has a /run and names of its own, so what the steps added to those is added again in every fork.
unsaved=/var/lib/tmpl/unsaved
mkdir -p "$unsaved" /etc/tmpl/boat.d
tar --create --file "$unsaved/run.tar" --absolute-names --xattrs --null --no-recursion --files-from "$state/folders"
grep -svxFf "$state/hosts" /etc/hosts >"$unsaved/hosts.added" || :
grep -svxFf /etc/hosts "$state/hosts" >"$unsaved/hosts.removed" || :
[ ! -e /etc/hostname ] || cmp -s /etc/hostname "$state/hostname" || cp /etc/hostname "$unsaved"
# boat does not say that it keeps holes, so the files that have over 256 MiB of them are saved in a tar.
find / \( -path /proc -o -path /sys -o -path /dev -o -path /run -o -path /tmp -o -path /var/lib/docker \
    -o -path /var/lib/containerd -o -name '*ascii*' \) -prune -o \
    -type f -size +256M -cnewer "$state/local-bin" -printf '%s %b %p\0' 2>/dev/null |
    perl -0ne 'print $3 if /^(\d+) (\d+) (.*)/s && $1 - 512 * $2 > 256 << 20' |
    tar --create --file "$unsaved/sparse.tar" --absolute-names --sparse --xattrs --remove-files --null --files-from -
# A restore gives some of these to root.
find /home/user -xdev -path /home/user/.cache -prune -o -type d -user user -print0 >"$unsaved/home" 2>/dev/null || :
cat >/etc/tmpl/boat.d/00-unsaved <<'HOOK'
#!/bin/sh -e
cd /var/lib/tmpl/unsaved
for tar in run.tar sparse.tar; do
    tar --extract --file $tar --absolute-names --xattrs --xattrs-include '*' --numeric-owner --skip-old-files
done
if [ -s hosts.added ] || [ -s hosts.removed ]; then
    lines=$(grep -vxF -f hosts.removed -f hosts.added /etc/hosts || :; cat hosts.added)
    printf '%s\n' "$lines" >/etc/hosts
fi
[ ! -e hostname ] || cat hostname >/etc/hostname
# One may not have been saved.
xargs -0r chown --no-dereference --from=root user: <home 2>/dev/null || :
HOOK
chmod 755 /etc/tmpl/boat.d/00-unsaved

printf '%s' "$start" >/etc/tmpl/boat-start
chmod 755 /etc/tmpl/boat-start
mkdir -p /etc/systemd/system/multi-user.target.wants
# Not `oneshot`: whoever starts the unit during the restore would then wait for the restore's end.
cat >/etc/systemd/system/tmpl-start.service <<'UNIT'
[Unit]
Description=Run the template's start commands once its disk is restored

[Service]
ExecStart=/etc/tmpl/boat-start
RemainAfterExit=yes
Restart=on-abnormal

[Install]
WantedBy=multi-user.target
UNIT
ln -sf /etc/systemd/system/tmpl-start.service /etc/systemd/system/multi-user.target.wants/
