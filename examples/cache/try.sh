#!/bin/sh
set -eu
cd "$(dirname "$0")"

# Each fork is thrown away, and the cache is not. A new key starts as a copy of its fallback.
compile_on() {
    printf '%s: ' "$1"
    tmpl run cc --build --mount src:/src --cache "/var/cache/ccache,key=$1,fallback=main,ttl=7d" \
        -e CCACHE_STATSLOG=/tmp/result -- sh -c 'ccache gcc -c answer.c -o /tmp/answer.o && grep -m1 -e _hit -e ^cache_miss /tmp/result'
}

compile_on main
compile_on main
compile_on topic
