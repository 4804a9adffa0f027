#!/usr/bin/env bash
# Makes the user `box`, and the settings that let a program work without being asked questions.
set -euo pipefail

# Most hosts' first user is 1000, so files in a mounted folder line up. Some bases have taken it.
if ! id box >/dev/null 2>&1; then
    uid=()
    getent passwd 1000 >/dev/null || uid=(--uid 1000)
    useradd "${uid[@]}" --create-home --user-group --shell /bin/bash box
fi

install -m 440 "$TMPL_SRC/guest-scripts/linux/sudoers" /etc/sudoers.d/box
visudo --check --quiet --file /etc/sudoers.d/box
install -m 644 "$TMPL_SRC/guest-scripts/linux/gitconfig" /etc/gitconfig

# Logins through su, sudo or ssh take their locale from here, not from the template's [env].
echo "LANG=$LANG" >/etc/default/locale

# tmpl gives each fork a machine id of its own wherever this file exists, even empty.
[[ -e /etc/machine-id ]] || : >/etc/machine-id
