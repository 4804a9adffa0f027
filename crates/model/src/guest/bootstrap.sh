#!/bin/sh
# Turns unpacked packages into an installed system, by having its own dpkg install them.
set -eu
export DEBIAN_FRONTEND=noninteractive DEBCONF_NONINTERACTIVE_SEEN=true LC_ALL=C
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
cd /tmpl/debs

# The packages depend on each other in circles, and their files are in place already.
install_debs() {
    dpkg --install --force-depends --force-unsafe-io --no-debsig "$@"
}

# base-files needs awk before mawk can register itself as that.
if [ ! -e /usr/bin/awk ] && [ -e /usr/bin/mawk ]; then
    ln -s mawk /usr/bin/awk
fi

# These two make the users and folders that every other package takes for granted.
for first in base-passwd.deb base-files.deb; do
    if [ -e "$first" ]; then
        install_debs "$first"
        rm "$first"
    fi
done
install_debs ./*.deb

problems=$(dpkg --audit)
if [ -n "$problems" ]; then
    printf '%s\n' "$problems" >&2
    exit 1
fi
rm -f /var/cache/debconf/*-old /var/lib/dpkg/*-old /var/log/dpkg.log /var/log/alternatives.log
