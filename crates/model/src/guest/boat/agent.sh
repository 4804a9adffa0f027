#!/bin/sh
# agent.sh SHA256 SPOOL SILENCE: as root. Runs the guest agent, after installing it from SPOOL.agent if that was
# uploaded. No snapshot holds /run, but Ubuntu mounts that noexec, so the agent has a file system of its own there.
set -eu
folder=/run/tmpl-boat/agent sum=$1 spool=$2 silence=$3

if [ -e "$spool.agent" ]; then
    (
        trap 'rm -f "$spool.agent"' EXIT
        mkdir -p $folder
        exec 9>$folder.lock
        flock 9
        mountpoint -q $folder || mount -t tmpfs -o mode=700,nosuid,nodev tmpl-agent $folder
        install -m 700 "$spool.agent" $folder/new
        # Until now, others could have changed it.
        if [ "$(sha256sum <$folder/new)" != "$sum  -" ]; then
            echo "the upload is not the program that tmpl sent" >&2
            exit 1
        fi
        mv $folder/new "$folder/$sum"
    )
fi
# What a killed tmpl uploaded for an agent that it never started.
find /tmp -maxdepth 1 -regex '/tmp/[.]tmpl-spool-[0-9a-f]*[.]\(agent\|request\|alive\|end\)' ! -path "$spool.*" \
    -cmin +10 -delete 2>/dev/null || :

# The lines of the log are the agent's, even if a profile has printed half of one. On a full disk the
# agent must still run, since its command may make room.
echo || :
[ ! -x "$folder/$sum" ] || exec "$folder/$sum" spool "$spool" "$SUDO_UID" "$silence"
echo '"NotInstalled"' || exit 28
