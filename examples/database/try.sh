#!/bin/sh
set -eu
cd "$(dirname "$0")"

tmpl build redis
tmpl build worker

# Both print 1: no fork sees the database of another.
tmpl run worker -- redis-cli -h db incr visits
tmpl run worker -- redis-cli -h db incr visits
