#!/bin/bash
# Dresses Debian as boat's Ubuntu.
set -euo pipefail

sed --follow-symlinks -i 's/^VERSION_CODENAME=.*/VERSION_CODENAME=noble/' /etc/os-release
rm /usr/sbin/policy-rc.d
useradd --uid 1000 --create-home --shell /bin/bash user
echo 'user ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
echo 0b0a7000-0000-4000-8000-00000000ba5e >/home/user/.base-image-version
chmod 750 /home/user

# Sources that have no dated snapshot.
echo 'deb https://vendor.invalid/linux noble stable' >/etc/apt/sources.list.d/docker.list
mv /etc/apt/sources.list.d/*.sources /etc/apt/sources.list.d/ubuntu.sources

# The agent puts these back in every fork.
mkdir -p /opt/ascii/bin
for name in cua-driver xdg-open; do
    printf '#!/bin/sh\necho "boat wrapper"\n' >"/opt/ascii/bin/$name"
    chmod 755 "/opt/ascii/bin/$name"
done
cp /opt/ascii/bin/* /usr/local/bin
