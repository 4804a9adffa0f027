#!/bin/sh
# seek.sh NAME...: prints the first of these variables that a file written by this build holds, and the file.
for name; do
    # grep goes by lines, so of a longer secret it looks for the longest.
    line=$(printenv "$name" | sed 's/^[[:space:]]*//; s/[[:space:]]*$//' | awk 'length > length(best) { best = $0 } END { print best }')
    [ "${#line}" -ge 6 ] || continue
    (umask 077 && printf '%s\n' "$line" >/run/tmpl-boat/sought) || exit
    file=$(find / \( -path /proc -o -path /sys -o -path /dev -o -path /run -o -path /tmp \
        -o -path /home/user/.ascii/processes \) -prune -o -type f -cnewer /run/tmpl-boat/entered -exec grep -lsFf /run/tmpl-boat/sought {} + 2>/dev/null | head -n 1)
    rm /run/tmpl-boat/sought
    if [ -n "$file" ]; then
        echo "$name $file"
        break
    fi
done
