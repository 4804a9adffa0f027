# shellcheck shell=bash
# Read through BASH_ENV. Notes the call stack wherever one of the project's scripts fails, as
# "STATUS PID PARENT <tab> FOLDER <tab> LINE:FILE <tab> ...". The guest's own scripts are left alone.
if [[ $0 == /tmpl/* || $0 == "${TMPL_SRC:-/tmpl}"/* || ($0 != /* && $PWD/ == "${TMPL_SRC:-/tmpl}"/* && -f $0) ]]; then
    __tmpl_note() {
        local frames='' i
        for ((i = $2; i < ${#BASH_SOURCE[@]}; i++)); do
            frames+=$'\t'"${BASH_LINENO[i - 1]}:${BASH_SOURCE[i]}"
        done
        printf '%s %s %s\t%s%s\n' "$1" $$ "$PPID" "$PWD" "$frames" >>/tmpl/failures || :
    }
    set -E
    trap '{ __tmpl_note $? 1; } 2>/dev/null' ERR
    # A script's own EXIT trap would run inside this function, and see other arguments.
    if [[ ! -e /tmpl/traps ]]; then
        exit() {
            { set -- "${1-$?}" && __tmpl_note "$1" 2; } 2>/dev/null
            builtin exit "$1"
        }
    fi
fi
