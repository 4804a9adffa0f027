#!/bin/bash
# What boat installs, for itself and for its own user.
set -euo pipefail

cat >/etc/environment <<'END'
PATH="/usr/local/cargo/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
RUSTUP_HOME=/usr/local/rustup
CARGO_HOME=/usr/local/cargo
END
install -D -o user /bin/false /home/user/.nvm/bin/node
ln -s /home/user/.nvm/bin/node /usr/local/bin/node
cp /bin/true /usr/bin/node
echo 'echo "Welcome to your sandbox"' >/etc/profile.d/welcome.sh
usermod --append --groups docker user

# Debian's Docker and Chromium, under the names and at the places of their makers' own packages.
rename_package() {
    local file
    sed -i "s/^Package: $1\$/Package: $2/" /var/lib/dpkg/status
    for file in "/var/lib/dpkg/info/$1".*; do mv "$file" "${file/$1/$2}"; done
}
rename_package docker.io docker-ce
rename_package docker-cli docker-ce-cli
rename_package chromium google-chrome-stable
mkdir -p /opt/google
mv /usr/lib/chromium /opt/google/chrome
mv /opt/google/chrome/{chromium,chrome}
rm -r /usr/bin/chromium /usr/share/applications/chromium.desktop /etc/chromium.d
find /usr/share/icons /usr/share/pixmaps -name chromium.png -execdir mv {} google-chrome.png \;
# Chrome's launcher adds no flags, and gives the browser pipes in place of its own streams.
install /dev/stdin /opt/google/chrome/google-chrome <<'END'
#!/bin/bash
exec -a "$0" "$(dirname "$(readlink -f "$0")")/chrome" "$@" </dev/null > >(cat) 2> >(cat >&2)
END
ln -s /opt/google/chrome/google-chrome /usr/bin/google-chrome-stable
ln -s google-chrome-stable /usr/bin/google-chrome

# unit NAME TARGET LINE...
unit() {
    printf '%s\n' '[Service]' "${@:3}" '[Install]' "WantedBy=$2.target" >"/etc/systemd/system/$1.service"
    systemctl enable "$1.service"
}
unit extra multi-user 'ExecStart=/bin/sleep infinity'

# Its own desktop has the first display, VNC's port, and those that boat reserves.
cat >/opt/ascii/desktop.py <<'END'
import os, signal, socket
held = [socket.create_server(("", port)) for port in (5900, 6080, 8090, *range(47984, 48011))]
held.append(socket.create_server("/tmp/.X11-unix/X0", family=socket.AF_UNIX))
with open("/tmp/.X0-lock", "w") as lock:
    print(f"{os.getpid():10}", file=lock)
signal.pause()
END
unit lightdm multi-user 'ExecStartPre=install -d -m 1777 /tmp/.X11-unix' 'ExecStartPre=rm -f /tmp/.X11-unix/X0' \
    'ExecStart=python3 -I /opt/ascii/desktop.py'

# One unit fails at the boot, one whenever it is restarted, and one keeps the boot from ever ending.
unit fwupd-refresh multi-user Type=oneshot ExecStart=/bin/false
mkdir /etc/systemd/system/systemd-sysctl.service.d
printf '%s\n' '[Unit]' ConditionPathIsReadWrite= '[Service]' ExecStart= 'ExecStart=/bin/mkdir /run/ascii-sysctl' \
    >/etc/systemd/system/systemd-sysctl.service.d/once.conf
unit plymouth-quit-wait graphical Type=oneshot 'ExecStart=/bin/sleep infinity'

# In a container, which lends no network, device or setting of the kernel.
mkdir -p /etc/docker
echo '{"bridge": "none", "iptables": false, "ip6tables": false, "ip-forward": false, "storage-driver": "vfs"}' >/etc/docker/daemon.json
systemctl mask getty.target systemd-binfmt.service proc-sys-fs-binfmt_misc.automount sys-fs-fuse-connections.mount \
    sys-kernel-{config,debug,tracing}.mount dev-hugepages.mount

# The agent runs this first. The archive is there only under today's and yesterday's dates.
cat >/opt/ascii/boot <<'END'
#!/bin/sh
set -e
mkdir -p /run/ascii/www/ubuntu
for day in today yesterday; do ln -s /opt/ascii/archive "/run/ascii/www/ubuntu/$(date -ud "$day" +%Y%m%d)T000000Z"; done
ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
systemd-run --quiet python3 -B -m http.server --bind 192.0.2.2 --directory /run/ascii/www 80
END
chmod 755 /opt/ascii/boot
