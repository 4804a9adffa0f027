#!/bin/sh
# tidy.sh MOUNT: as root, after a job. Leaves no trace of tmpl or of the inputs.
set -eu
folder=$1

if [ -f /tmpl/made ]; then
    read -r top </tmpl/made
    rm -rf "$folder"
    # A folder above the mount stays if the job put something else in it.
    while [ "$folder" != "$top" ]; do
        folder=${folder%/*}
        rmdir "$folder" 2>/dev/null || break
    done
fi
exec rm -rf /tmpl /etc/apt/apt.conf.d/zz-tmpl
