#!/bin/sh
# lend.sh FOLDER VARIABLES [PLACE...]: as root, in a fork, before its `start`. Has apt, sudo, logins and programs with
# no variables find what the host has put in FOLDER. It writes only in those of the PLACEs that exist.
set -eu
folder=$1 variables=$2
shift 2
certificates=$folder/certificates.pem

for place; do
    if [ ! -e "$place" ]; then
        continue
    elif [ "$place" = /etc/apt/apt.conf.d ]; then
        # After zz-tmpl, which a failed state still has.
        [ ! -f "$folder/apt.conf" ] || cp "$folder/apt.conf" "$place/zzz-tmpl-fork"
    elif [ ! -f "$certificates" ]; then
        continue
    elif [ "$place" = /etc/sudoers.d ]; then
        echo "Defaults env_keep += \"$variables\"" >"$place/tmpl-fork"
        chmod 440 "$place/tmpl-fork"
    elif [ "$place" = /etc/profile.d ]; then
        for name in $variables; do
            echo "export $name=\"\${$name:-$certificates}\""
        done >"$place/tmpl-fork.sh"
    else
        # In place of a link too, which might lead into a mount.
        { cat "$place" && echo && cat "$certificates"; } >"$folder/bundle"
        rm "$place"
        mv "$folder/bundle" "$place"
    fi
done
