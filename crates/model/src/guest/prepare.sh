#!/bin/sh
# prepare.sh MOUNT USER: as root, before a job. Sets the apt pin and hands the inputs to the job's user.
set -eu
mount=$1 user=$2

if [ -f /tmpl/apt.conf ] && [ -d /etc/apt/apt.conf.d ]; then
    cp /tmpl/apt.conf /etc/apt/apt.conf.d/zz-tmpl
fi
if [ -n "$user" ] && ! chown -Rh "$user" /tmpl/src 2>/dev/null; then
    echo "the guest has no user \`$user\`: create it in an earlier step" >&2
    exit 1
fi
if [ "$mount" != /tmpl/src ]; then
    if [ -e "$mount" ] || [ -L "$mount" ]; then
        echo "the guest already has $mount: give \`mount\` a path that is free" >&2
        exit 1
    fi
    # The highest folder that is made for the mount goes with it.
    top=$mount
    while [ ! -e "${top%/*}/" ]; do top=${top%/*}; done
    printf '%s\n' "$top" >/tmpl/made
    mkdir -p "${mount%/*}/"
    if [ -e /tmpl/no-rename ]; then cp -a /tmpl/src "$mount"; else mv /tmpl/src "$mount"; fi
fi
