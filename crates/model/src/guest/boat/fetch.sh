#!/bin/sh
# fetch.sh FILE: as root, on boat's own network. Fetches the address in FILE.url, which would stay in boat's
# history if it were an argument. Prints the file's SHA-256, or else why there is none.
set -eu
file=$1 had=0
command -v curl >/dev/null || { echo "it has no curl" && exit 1; }
url=$(cat "$file.url")
rm "$file.url"
: >"$file"

# curl itself asks a busy server again. A line that breaks is taken up again for as long as it makes headway.
until said=$(curl --disable --fail --silent --show-error --globoff --location --proto =http,https \
    --connect-timeout 15 --speed-limit 50000 --speed-time 60 --retry 2 --retry-max-time 120 \
    --continue-at - --output "$file" --url "$url" 2>&1); do
    status=$? has=$(stat -c %s "$file")
    # After 28, for a line that is too slow, the user's machine may do better.
    if [ "$has" -le "$had" ] || [ $status = 28 ]; then
        rm "$file"
        printf '%s\n' "$said" | tail -n 1
        exit 1
    fi
    had=$has
done
sha256sum <"$file"
