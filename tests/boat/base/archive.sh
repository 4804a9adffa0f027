#!/bin/bash
# Makes what stock.sh fetched into an archive that stands for Ubuntu's snapshots.
set -euo pipefail
cd /opt/ascii/archive

# package NAME [FIELD]: packs /tmp/NAME.
package() {
    mkdir -p "/tmp/$1/DEBIAN"
    printf 'Package: %s\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: a test\n%s\n' "$1" "${2-}" \
        >"/tmp/$1/DEBIAN/control"
    dpkg-deb --build "/tmp/$1" "$1.deb"
}
echo hello | install -D -m 644 /dev/stdin /tmp/greeting/usr/share/greeting
package greeting
printf '#!/bin/sh\necho "cannot install the chromium snap" >&2\nexit 1\n' |
    install -D /dev/stdin /tmp/chromium-browser/DEBIAN/preinst
package chromium-browser 'Provides: chromium'
package docker.io 'Conflicts: docker-ce'
dpkg-scanpackages . | sed 's|^Filename: \./|Filename: |' >/tmp/Packages

gpg --homedir /tmp --batch --passphrase '' --quick-generate-key archive ed25519 sign never
gpg --homedir /tmp --export >/usr/share/keyrings/ubuntu-archive-keyring.gpg
components=(main restricted universe multiverse)
for suite in noble noble-updates noble-security; do
    {
        printf 'Suite: %s\nDate: %s\nArchitectures: amd64\nComponents: %s\nSHA256:\n' "$suite" "$(date -Ru)" "${components[*]}"
        for component in "${components[@]}"; do
            index=dists/$suite/$component/binary-amd64/Packages
            install -D -m 644 /tmp/Packages "$index"
            echo " $(sha256sum <"$index" | cut -d ' ' -f 1) $(stat -c %s "$index") ${index#dists/*/}"
        done
    } >/tmp/Release
    gpg --homedir /tmp --clearsign </tmp/Release >"dists/$suite/InRelease"
done
