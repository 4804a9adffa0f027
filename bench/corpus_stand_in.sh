#!/bin/sh
# In the corpus's sandbox, takes the place of a program that needs a network or a real machine, and succeeds.
# It opens the files that it is handed, as the program would, and leaves an empty file for a download.
name=${0##*/}
case $name:${1-} in
dpkg:--print-* | dpkg:--compare-versions | dpkg:--get-selections | dpkg:-[lLsS]) exec dpkg.real "$@" ;;
esac

previous=
for word; do
    case $name:$previous in
    curl:-o | curl:-[!-]*o | curl:--output | wget:-O | wget:-[!-]*O | gpg:-o | gpg:--output)
        [ "$word" = - ] || true >"$word"
        ;;
    *)
        # A bare word is more likely a sub-command or a package than a file.
        case ${word#-*=} in
        *[./]*)
            path=${word#-*=}
            if [ -f "$path" ]; then
                true <"$path"
            elif [ -d "$path" ]; then
                # Tells the reader of the trace that nobody knows what the program would read there.
                (cd "$path" && true </tmpl/handed-a-folder)
            fi
            ;;
        esac
        ;;
    esac
    previous=$word
done
exit 0
