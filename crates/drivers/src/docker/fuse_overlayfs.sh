#!/bin/sh
# fuse_overlayfs.sh UPPER: prints what the root has although an opaque folder of the overlay's UPPER hides it,
# each path with a NUL, and then `end`.
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
upper=$1

exists() { [ -e "$1" ] || [ -L "$1" ]; }
is_folder() { [ -d "$1" ] && [ ! -L "$1" ]; }

# walk FOLDER OPAQUE
walk() {
    if [ -n "$2" ] || [ -e "$upper$1/.wh..wh..opq" ]; then
        set -- "$1" opaque
        for path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
            if exists "$path" && ! exists "$upper$path"; then printf '%s\0' "$path"; fi
        done
    fi
    for path in "$upper$1"/* "$upper$1"/.[!.]* "$upper$1"/..?*; do
        if is_folder "$path" && is_folder "${path#"$upper"}"; then walk "${path#"$upper"}" "$2"; fi
    done
}

walk "" ""
printf end
