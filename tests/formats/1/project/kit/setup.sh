#!/bin/sh
# shellcheck source=/dev/null
. "./$FLAVOUR.sh"
