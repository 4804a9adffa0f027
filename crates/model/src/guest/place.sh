#!/bin/sh
# place.sh TO MODE OWNER [STAGE]: moves STAGE/payload to TO. A folder is merged into what is there, whose
# own folders keep their modes and owners, and whose links to folders are followed.
set -eu
to=$1 mode=$2 owner=$3 stage=${4:-/tmpl}

# Docker mounts these, so that they can be written and not replaced.
is_lent() {
    case $1 in /etc/hosts | /etc/hostname | /etc/resolv.conf) grep -qs " $1 " /proc/self/mountinfo ;; *) false ;; esac
}

place() {
    if [ -d "$1" ] && [ ! -L "$1" ] && [ -d "$2" ]; then
        for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
            if [ -e "$entry" ] || [ -L "$entry" ]; then place "$entry" "${2%/}/${entry##*/}"; fi
        done
    elif [ -d "$2" ] && [ ! -L "$1" ]; then
        echo "$2 is a folder in the guest: give \`to\` the file's whole path" >&2
        exit 1
    elif [ -f "$1" ] && [ ! -L "$1" ] && is_lent "$2"; then
        cat "$1" >"$2"
    else
        rm -f "$2"
        # boat can lose the rename of a folder.
        if [ -e /tmpl/no-rename ]; then cp -a "$1" "$2"; else mv "$1" "$2"; fi
    fi
}

make_folder() {
    [ ! -d "$1/" ] || return 0
    make_folder "${1%/*}"
    mkdir "$1"
    [ -z "$owner" ] || chown "$owner" "$1"
}

[ -z "$owner" ] || chown -Rh "$owner" "$stage/payload"
[ -z "$mode" ] || find "$stage/payload" -type f -exec chmod "$mode" {} +
to=${to%/}
make_folder "${to%/*}"
place "$stage/payload" "${to:-/}"
exec rm -rf "$stage"
