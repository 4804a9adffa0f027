#!/bin/sh
# base.sh SUITE SOURCES: as root, on boat's own machine. Pins its apt, and notes which base it is.
set -eu
suite=$1 sources=$2

found=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
if [ "$found" != "$suite" ]; then
    echo "boat's machine now runs \`$found\`, and the lock pins apt for \`$suite\`: upgrade tmpl, then run \`tmpl lock --update\`" >&2
    exit 1
fi

# The snapshot archive answers for a moment that is still to come with whatever it has by then.
moment=$(printf '%s' "$sources" | sed -n 's|^URIs: .*/\([0-9]*\)T\([0-9]*\)Z$|\1\2|p' | head -n 1)
if [ "$moment" -gt "$(date -u +%Y%m%d%H%M%S)" ]; then
    echo "the lock's date is still to come, so it pins nothing: correct the clock that wrote it, then run \`tmpl lock --update\`" >&2
    exit 1
fi

# These would upgrade packages behind the pin, and hold dpkg's lock while a step needs it.
if [ -d /run/systemd/system ]; then
    for unit in apt-daily.timer apt-daily-upgrade.timer; do
        systemctl mask --now --quiet "$unit"
    done
fi

# After apt has run, Ubuntu restarts the services whose libraries it replaced. One may be boat's agent, which runs the step.
if [ -d /etc/needrestart ]; then
    mkdir -p /etc/needrestart/conf.d
    # shellcheck disable=SC2016
    echo '$nrconf{restart} = "l";' >/etc/needrestart/conf.d/zz-tmpl.conf
fi

# Other vendors' sources have no dated snapshot. Files are moved, since boat can lose a folder's rename.
aside=/etc/apt/sources.set-aside
mkdir -p "$aside" /etc/apt/sources.list.d
for file in /etc/apt/sources.list /etc/apt/sources.list.d/*; do
    [ ! -f "$file" ] || mv "$file" "$aside/"
done
printf '%s' "$sources" >/etc/apt/sources.list.d/tmpl.sources
cat >/etc/apt/apt.conf.d/zz-tmpl-boat <<'CONF'
APT::Update::Error-Mode "any";
APT::Get::Always-Include-Phased-Updates "true";
// The snapshot archive throttles. With apt's growing pauses, this waits for three minutes.
Acquire::Retries "10";
CONF
# apt silently prefers a newer list to the pinned one.
find /var/lib/apt/lists -type f ! -name lock -delete

mkdir -p /etc/tmpl/facts
cat /home/user/.base-image-version >/etc/tmpl/facts/boat-base 2>/dev/null || echo unknown >/etc/tmpl/facts/boat-base
