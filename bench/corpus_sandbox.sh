#!/bin/sh
# corpus_sandbox.sh ROOT PROJECT MOUNT EMPTY_FOLDER COMMAND…
# Runs a stranger's command as root on throw-away overlays, with the project at MOUNT. It must be the first
# process of new namespaces.
set -eu
[ $$ = 1 ] || { echo "$0 must run in namespaces of its own" >&2 && exit 2; }
root=$1 project=$2 mount=$3 scratch=$4
shift 4

mount -t tmpfs -o size=512m tmpfs "$scratch"
cd "$scratch"
mkdir new root root-work project src src-work
# An overlay's options cannot hold every name.
mount --bind "$project" project
# A whiteout: a step has no .git.
mknod src/.git c 0 0
mount -t overlay -o "nodev,lowerdir=$root,upperdir=root,workdir=root-work" overlay new
mkdir -p "new$mount"
# Without redirects, `mv` must read a folder to rename it.
mount -t overlay -o "nodev,redirect_dir=off,lowerdir=project,upperdir=src,workdir=src-work" overlay "new$mount"
mount -t proc -o ro proc new/proc
mount -t tmpfs -o size=16m,mode=755 tmpfs new/dev
cp -a /dev/null /dev/zero /dev/random /dev/urandom /dev/fd /dev/stdin /dev/stdout /dev/stderr new/dev
mkdir -m 1777 new/dev/shm
echo localhost >/proc/sys/kernel/hostname

cd new
pivot_root . mnt
cd /
umount.real -l /mnt
# Only the two overlays, /proc and /dev may be left.
[ "$(wc -l </proc/mounts)" = 4 ] || { echo "the host's folders are still mounted" >&2 && exit 2; }
# The inherited one is the host's own node, whose mode root could change.
exec </dev/null
# A shell stays as the first process, so that the command takes signals as usual.
exec prlimit --as=4000000000 --core=0 setpriv --no-new-privs --inh-caps=-all \
    --bounding-set=-all,+chown,+dac_override,+fowner,+fsetid,+kill,+setgid,+setuid \
    sh -c 'echo "the sandbox is ready"; "$@"; exit' sh "$@"
