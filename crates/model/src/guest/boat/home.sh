#!/bin/sh
# home.sh reclaim|remove-logs: as root. See home.rs.
set -eu
home=/home/user

case $1 in
reclaim)
    for folder in $home $home/.ascii $home/.ascii/processes $home/.tmpl; do
        [ ! -d "$folder" ] || chown --no-dereference --from=root user: "$folder"
    done
    ;;
remove-logs) [ ! -d $home/.ascii/processes ] || find $home/.ascii/processes -type f -name '*.log' -delete ;;
esac
