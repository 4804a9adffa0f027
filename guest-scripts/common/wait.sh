# shellcheck shell=bash

# wait_until SECONDS COMMAND...: tries the command until it succeeds, and shows its last output if it never does.
wait_until() {
    local seconds=$1 deadline=$((SECONDS + $1)) output
    shift
    until output=$("$@" 2>&1); do
        if ((SECONDS >= deadline)); then
            printf '%s\nstill failing after %s s: %s\n' "$output" "$seconds" "$*" >&2
            return 1
        fi
        sleep 0.05
    done
}
