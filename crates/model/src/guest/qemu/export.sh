#!/bin/sh
# As root, on an overlay of a build: makes it a disk that boots by itself and is set up by cloud-init.
set -eu

# need PROGRAM PACKAGE
need() {
    command -v "$1" >/dev/null && return
    echo "it has no $1: add \`$2\` to a \`packages\` step" >&2
    exit 1
}
need cloud-init cloud-init
need qemu-ga qemu-guest-agent

# Its own boot mounts an empty /run.
mkdir -p /etc/tmpfiles.d
broken=$(find /run -type d -name '*
*')
if [ -n "$broken" ]; then
    echo "tmpfiles.d cannot name a folder with a newline in it: rename $broken" >&2
    exit 1
fi
find /run -mindepth 1 -type d ! -path /run/lock ! -path /run/systemd ! -path '/run/systemd/*' \
    -exec stat -c '0%a %u %g %n' {} + |
    sed 's/[\\"]/\\&/g; s/%/%%/g; s|^\([^/]*\) \(/.*\)|d "\2" \1|' >/etc/tmpfiles.d/zz-tmpl-run.conf

# Otherwise cloud-init may replace the pinned sources.
mkdir -p /etc/cloud/cloud.cfg.d
printf 'apt:\n  preserve_sources_list: true\n' >/etc/cloud/cloud.cfg.d/90-tmpl.cfg

# A cloud image has its own loader and network.
[ ! -e /boot/grub/grub.cfg ] || exit 0
need grub-install grub2-common
need update-initramfs initramfs-tools

# On a real machine, a package that is installed should start its service.
rm -f /usr/sbin/policy-rc.d

# For a start without a seed. cloud-init's own file sorts before it.
mkdir -p /etc/systemd/network
printf '[Match]\nName=en* eth*\n\n[Network]\nDHCP=yes\n' >/etc/systemd/network/99-tmpl.network
systemctl --quiet enable systemd-networkd.service systemd-resolved.service
ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf

mkdir -p /etc/default/grub.d
cat >/etc/default/grub.d/50-tmpl.cfg <<'SETTINGS'
GRUB_TIMEOUT=0
GRUB_TERMINAL=console
GRUB_DISABLE_RECOVERY=true
GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX console=tty0 console=ttyS0,115200 no_timer_check"
SETTINGS
grub-install --target=i386-pc /dev/vda
grub-mkconfig -o /boot/grub/grub.cfg
