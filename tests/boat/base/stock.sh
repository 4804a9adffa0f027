#!/bin/bash
# A sandbox has no way out, so the packages of the shipped templates are fetched now. noble.txt has names that
# Ubuntu 24.04 has too; Debian's packages stand for them.
set -euo pipefail

mkdir -p /opt/ascii/archive/partial
cd /opt/ascii/archive
apt-get update -qq
xargs apt-get install -qq --download-only --no-install-recommends -o Dir::Cache::archives="$PWD" <"$TMPL_SRC/noble.txt"
apt-get download -qq novnc
rm -r partial lock
# apt writes an epoch's colon as %3a, which a web server would decode.
for file in *%*; do mv "$file" "${file//%/_}"; done
