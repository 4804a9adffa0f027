#!/bin/sh
# As root, after the seal: prints each link that the build made and that leads nowhere, and its target, with NULs.
find / \( -path /proc -o -path /sys -o -path /dev -o -path /run -o -path /tmp \) -prune -o \
    -type l -cnewer /run/tmpl-boat/entered -xtype l -printf '%p\0%l\0' 2>/dev/null || :
