#!/bin/bash
# What boat installs for its own user, and an archive that stands for Ubuntu's snapshots.
set -euo pipefail

cat >/etc/environment <<'END'
PATH="/usr/local/cargo/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
RUSTUP_HOME=/usr/local/rustup
CARGO_HOME=/usr/local/cargo
END
install -D -o user /bin/false /home/user/.nvm/bin/node
ln -s /home/user/.nvm/bin/node /usr/local/bin/node
cp /bin/true /usr/bin/node
printf '[D-BUS Service]\nName=org.freedesktop.secrets\nExec=/bin/false\n' |
    install -D -m 644 /dev/stdin /usr/share/dbus-1/services/org.freedesktop.secrets.service
printf '[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n' >/etc/systemd/system/extra.service
systemctl enable extra.service

# In a container, which lends no network, device or setting of the kernel.
mkdir -p /etc/docker
echo '{"bridge": "none", "iptables": false, "ip6tables": false, "ip-forward": false, "storage-driver": "vfs"}' >/etc/docker/daemon.json
systemctl mask getty.target systemd-binfmt.service proc-sys-fs-binfmt_misc.automount sys-fs-fuse-connections.mount \
    sys-kernel-{config,debug,tracing}.mount dev-hugepages.mount

mkdir -p /opt/ascii/archive /tmp/greeting/{DEBIAN,usr/share}
cd /opt/ascii/archive
printf 'Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: a test\n' >/tmp/greeting/DEBIAN/control
echo hello >/tmp/greeting/usr/share/greeting
dpkg-deb --build /tmp/greeting greeting.deb
gpg --homedir /tmp --batch --passphrase '' --quick-generate-key archive ed25519 sign never
gpg --homedir /tmp --export >/usr/share/keyrings/ubuntu-archive-keyring.gpg
sum() { sha256sum <"$1" | cut -d ' ' -f 1; }
components=(main restricted universe multiverse)
for suite in noble noble-updates noble-security; do
    {
        printf 'Suite: %s\nDate: %s\nArchitectures: amd64\nComponents: %s\nSHA256:\n' "$suite" "$(date -Ru)" "${components[*]}"
        for component in "${components[@]}"; do
            index=dists/$suite/$component/binary-amd64/Packages
            mkdir -p "${index%/*}"
            { dpkg-deb --field greeting.deb && printf 'Filename: greeting.deb\nSize: %s\nSHA256: %s\n' \
                "$(stat -c %s greeting.deb)" "$(sum greeting.deb)"; } >"$index"
            echo " $(sum "$index") $(stat -c %s "$index") ${index#dists/*/}"
        done
    } >/tmp/Release
    gpg --homedir /tmp --clearsign </tmp/Release >"dists/$suite/InRelease"
done

# The agent runs this first. The archive is there only under today's and yesterday's dates.
cat >/opt/ascii/boot <<'END'
#!/bin/sh
set -e
mkdir -p /run/ascii/www/ubuntu
for day in today yesterday; do ln -s /opt/ascii/archive "/run/ascii/www/ubuntu/$(date -ud "$day" +%Y%m%d)T000000Z"; done
ssh-keygen -A
systemctl reset-failed ssh.service
systemctl restart ssh.service
systemd-run --quiet python3 -B -m http.server --bind 127.0.0.1 --directory /run/ascii/www 80
END
chmod 755 /opt/ascii/boot
