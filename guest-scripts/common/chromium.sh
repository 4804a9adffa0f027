# shellcheck shell=bash

# Prints the path of the distribution's Chromium, or else of Chrome, which is what boat has.
find_chromium() {
    local path
    for path in /usr/bin/chromium /usr/bin/google-chrome-stable /usr/bin/google-chrome; do
        if [[ -x $path ]]; then
            echo "$path"
            return
        fi
    done
    echo "this base has neither Chromium nor Chrome" >&2
    return 1
}
