# shellcheck shell=sh
# . helpers.sh: what the rewritten text of a `run`, `start` or `ready` calls. A shell forgets how a
# substitution or the writer of a pipe ended, so each notes a failure in a file, whose name starts with
# $__tmpl_notes. These keep `$?` as they found it, and keep themselves out of `set -x`.

# An earlier run may have stopped before it read its notes.
for __tmpl_note in "${__tmpl_notes:?}".*; do
    [ ! -s "$__tmpl_note" ] || command -p rm -f "$__tmpl_note"
done

# Gives the status that was last put aside. To fail, it is called in a subshell, or BusyBox would name no line.
__tmpl_return() { return "$__tmpl_status"; } 2>/dev/null

# Gives the status of the command before.
__tmpl_same() { return $?; } 2>/dev/null

# Whether the command before failed.
__tmpl_nonzero() {
    __tmpl_status=$?
    [ "$__tmpl_status" != 0 ]
} 2>/dev/null

# __tmpl_begin SITE: before a pipeline. One site can run in several processes at once.
__tmpl_begin() {
    __tmpl_status=$?
    __tmpl_identify
    __tmpl_note=$__tmpl_notes.$__tmpl_process.$1
    [ ! -s "$__tmpl_note" ] || : >|"$__tmpl_note"
    return "$__tmpl_status"
} 2>/dev/null

__tmpl_identify() {
    # shellcheck disable=SC3028
    __tmpl_process=${BASHPID-}
    [ -n "$__tmpl_process" ] || IFS=' ' read -r __tmpl_process __tmpl_rest </proc/self/stat || __tmpl_process=$$
}

# __tmpl_failed SITE: after that pipeline. Whether a part of it noted a failure.
__tmpl_failed() {
    __tmpl_status=$?
    __tmpl_identify
    __tmpl_take "$__tmpl_notes.$__tmpl_process.$1"
} 2>/dev/null

# After a bare `wait`. Whether a job noted a failure.
__tmpl_job_failed() {
    __tmpl_status=$?
    __tmpl_take "$__tmpl_notes.jobs"
} 2>/dev/null

__tmpl_take() {
    [ -s "$1" ] && IFS='' read -r __tmpl_status <"$1" && : >|"$1"
}

# __tmpl_watch KIND [NO]: in a subshell. Notes a failure when that ends, unless its status means "no".
# KIND is "pipe" if its reader may leave early, "job" or "text".
__tmpl_watch() {
    __tmpl_status=$?
    [ "$1" != job ] || __tmpl_note=$__tmpl_notes.jobs
    __tmpl_own_note=$__tmpl_note __tmpl_kind=$1 __tmpl_no=${2-0}
    trap '{ __tmpl_judge $?; } 2>/dev/null' EXIT
    return "$__tmpl_status"
} 2>/dev/null

# __tmpl_answer NO: after a question. Gives 0 for a status that means "no", and any other as it is.
__tmpl_answer() {
    __tmpl_status=$?
    __tmpl_means_no "$__tmpl_status" "$1" || return "$__tmpl_status"
} 2>/dev/null

# __tmpl_means_no STATUS NO. NO is a status, "any" of a program that ran, or "missing" for a look-up of a
# command, which not all shells answer alike.
__tmpl_means_no() {
    [ "$1" = "$2" ] || [ "$2" = missing ] || { [ "$2" = any ] && [ "$1" -lt 126 ]; }
}

__tmpl_judge() {
    ! __tmpl_means_no "$1" "$__tmpl_no" || return 0
    case $__tmpl_kind:$1 in
    *:0) return 0 ;;
    pipe:126 | pipe:127) ;;
    pipe:*) ! __tmpl_reader_left || return 0 ;;
    esac
    # A failure that cannot be noted, as on a full disk, must not be lost.
    echo "$1" >>"$__tmpl_own_note" || kill $$
}

# A pipe with no reader polls as ready. dash cannot poll, and has to write.
__tmpl_reader_left() {
    # shellcheck disable=SC3045
    read -r -t 0 __tmpl_rest <&1 || { [ $? = 2 ] && ! (echo); }
}

# After a reader. Keeps the pipe open until its writer ends, so that a writer which fails by itself is not
# taken for one that was cut off, whichever was quicker. One with much more to write, or more time to
# take, is cut off.
__tmpl_hold() {
    __tmpl_status=$?
    # shellcheck disable=SC3045
    IFS='' read -r -t 1 -n 4096 -d '' __tmpl_rest || [ $? != 2 ] || command -p timeout 1 head -c 4096 >/dev/null || :
    return "$__tmpl_status"
} 2>/dev/null
