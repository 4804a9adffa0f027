#!/usr/bin/env bash
# Makes boat's machine, which is set up for its own user `user`, fit for other users and for forks.
set -euo pipefail

# /etc/environment gives every login one CARGO_HOME, in which other users cannot write. Rust itself stays
# where RUSTUP_HOME says, and boat's user keeps the setting.
if cargo_home=$(grep '^CARGO_HOME=' /etc/environment 2>/dev/null); then
    sed -i '/^CARGO_HOME=/d' /etc/environment
    echo "[ \"\$(id -un)\" != user ] || export $cargo_home" >/etc/profile.d/boat-cargo.sh
fi

# Only boat's user can follow a link into its home. For the others, it would hide the program in /usr/bin.
# That user finds Node through nvm.
find /usr/local/bin -maxdepth 1 -type l -lname '/home/user/*' -print0 | while IFS= read -r -d '' link; do
    [[ ! -e /usr/bin/${link##*/} ]] || rm "$link"
done

# The keyring is started on demand, and its dialog then takes the keyboard. boat's desktop starts its own.
for name in org.freedesktop.secrets org.gnome.keyring org.gnome.keyring.{System,Private}Prompter; do
    service=/usr/share/dbus-1/services/$name.service
    [[ ! -e $service ]] || dpkg-divert --quiet --local --rename --add "$service"
done

install -D -m 755 "$TMPL_SRC/guest-scripts/boat/mend.sh" /etc/tmpl/boat.d/mend
