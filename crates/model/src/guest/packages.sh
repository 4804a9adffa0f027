#!/bin/sh
# Installs the packages that are its arguments, without those that they only recommend.
# Any variable could be one of the step's, so none is set outside a subshell but apt's own settings.
set -eu

if ! command -v apt-get >/dev/null; then
    echo "a \`packages\` step needs apt, which this base lacks; call its own package manager in a \`run\` step" >&2
    exit 1
fi

# The C locale keeps dpkg's errors in the words that are looked for below.
export DEBIAN_FRONTEND=noninteractive DEBCONF_NONINTERACTIVE_SEEN=true LC_ALL=C.UTF-8 LANGUAGE=
rm -rf /tmp/.tmpl-apt
trap 'rm -rf /tmp/.tmpl-apt' EXIT
mkdir -m 755 /tmp/.tmpl-apt # apt downloads as a user of its own
mkdir -p /tmp/.tmpl-apt/archives/partial
# That hook takes a second to put debconf's questions early, and nobody is there to answer them.
echo '#clear DPkg::Pre-Install-Pkgs;' >/tmp/.tmpl-apt/apt.conf

# A base with no pin has none of tmpl's settings, so those that matter are repeated here.
apt_get() {
    apt-get --quiet --yes -c /tmp/.tmpl-apt/apt.conf \
        -o Dir::Cache=/tmp/.tmpl-apt -o Dir::Cache::pkgcache=pkgcache.bin -o Dir::Cache::srcpkgcache= \
        -o Acquire::Languages=none -o APT::Update::Error-Mode=any -o DPkg::Lock::Timeout=300 \
        -o DPkg::Use-Pty=false -o DPkg::Options::=--force-unsafe-io \
        -o DPkg::Options::=--force-confdef -o DPkg::Options::=--force-confold "$@"
}

# Leaves the errors in /tmp/.tmpl-apt/errors too, and apt's exit code in /tmp/.tmpl-apt/status.
install_packages() {
    echo 0 >/tmp/.tmpl-apt/status
    { { apt_get install --no-install-recommends "$@" || echo "$?" >/tmp/.tmpl-apt/status; } 2>&1 >&3 3>&- |
        tee /tmp/.tmpl-apt/errors >&2; } 3>&1
}

apt_get update
install_packages -- "$@"

# A rootless overlay cannot rename a folder of a lower layer, which dpkg does when a package puts
# something else in its place. A copy of the folder is in this layer, and can be renamed.
echo / >/tmp/.tmpl-apt/copied
until grep -qx 0 /tmp/.tmpl-apt/status; do
    sed -n "s|^[^']*'\.\{0,1\}\(/[^']*\)'.*: Invalid cross-device link\$|\1|p" /tmp/.tmpl-apt/errors |
        sort -u | grep -vxFf /tmp/.tmpl-apt/copied >/tmp/.tmpl-apt/stuck || exit "$(cat /tmp/.tmpl-apt/status)"
    (while IFS= read -r folder; do
        echo "copying $folder into this layer, so that dpkg can replace it" >&2
        cp -a "$folder" "$folder.tmpl-copy"
        rm -rf "$folder"
        mv "$folder.tmpl-copy" "$folder"
    done) </tmp/.tmpl-apt/stuck
    cat /tmp/.tmpl-apt/stuck >>/tmp/.tmpl-apt/copied
    install_packages --fix-broken -- "$@"
done
