# shellcheck shell=bash

# expect WHAT WANTED GOT
expect() {
    if [[ $3 != "$2" ]]; then
        printf '%s: wanted %q, got %q\n' "$1" "$2" "$3" >&2
        return 1
    fi
}
