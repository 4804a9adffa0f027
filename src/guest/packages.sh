#!/bin/sh
# Installs the packages that are its arguments, without those that they only recommend.
set -eu

if ! command -v apt-get >/dev/null; then
    echo "a \`packages\` step needs apt, which this base lacks; call its own package manager in a \`run\` step" >&2
    exit 1
fi

# The C locale keeps dpkg's errors in the words that are looked for below.
export DEBIAN_FRONTEND=noninteractive DEBCONF_NONINTERACTIVE_SEEN=true LC_ALL=C.UTF-8 LANGUAGE=
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work" # apt downloads as a user of its own
mkdir -p "$work/archives/partial"
# That hook takes a second to put debconf's questions early, and nobody is there to answer them.
echo '#clear DPkg::Pre-Install-Pkgs;' >"$work/apt.conf"

# A base with no pin has none of tmpl's settings, so those that matter are repeated here.
apt_get() {
    apt-get --quiet --yes -c "$work/apt.conf" \
        -o Dir::Cache="$work" -o Dir::Cache::pkgcache=pkgcache.bin -o Dir::Cache::srcpkgcache= \
        -o Acquire::Languages=none -o APT::Update::Error-Mode=any -o DPkg::Lock::Timeout=300 \
        -o DPkg::Use-Pty=false -o DPkg::Options::=--force-unsafe-io \
        -o DPkg::Options::=--force-confdef -o DPkg::Options::=--force-confold "$@"
}

# Leaves the errors in $work/errors too, and apt's exit code in $work/status.
install_packages() {
    echo 0 >"$work/status"
    { { apt_get install --no-install-recommends "$@" || echo "$?" >"$work/status"; } 2>&1 >&3 3>&- |
        tee "$work/errors" >&2; } 3>&1
}

apt_get update
install_packages -- "$@"

# A rootless overlay cannot rename a folder of a lower layer, which dpkg does when a package puts
# something else in its place. A copy of the folder is in this layer, and can be renamed.
echo / >"$work/copied"
while read -r status <"$work/status" && [ "$status" != 0 ]; do
    sed -n "s|^[^']*'\.\{0,1\}\(/[^']*\)'.*: Invalid cross-device link\$|\1|p" "$work/errors" |
        sort -u | grep -vxFf "$work/copied" >"$work/stuck" || exit "$status"
    while IFS= read -r folder; do
        echo "copying $folder into this layer, so that dpkg can replace it" >&2
        cp -a "$folder" "$folder.tmpl-copy"
        rm -rf "$folder"
        mv "$folder.tmpl-copy" "$folder"
    done <"$work/stuck"
    cat "$work/stuck" >>"$work/copied"
    install_packages --fix-broken -- "$@"
done
