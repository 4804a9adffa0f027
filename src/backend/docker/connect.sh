#!/bin/sh
# connect.sh PORT: joins stdin and stdout to a port on the guest's loopback, with whatever the guest has.
has() { command -v "$1" >/dev/null; }

if has perl && perl -MIO::Socket::INET -e '' 2>/dev/null; then
    # shellcheck disable=SC2016
    exec perl -MIO::Socket::INET -e '
        my $socket = IO::Socket::INET->new("127.0.0.1:$ARGV[0]") or exit 1;
        my $child = fork // exit 1;
        my ($from, $to) = $child ? ($socket, \*STDOUT) : (\*STDIN, $socket);
        $to->autoflush;
        while (sysread $from, my $bytes, 65536) { print {$to} $bytes or last }
        $child ? kill "KILL", $child : shutdown $socket, 1;' "$1"
elif has socat; then
    exec socat -t 3600 - "TCP:127.0.0.1:$1,shut-down"
elif has nc; then
    exec nc 127.0.0.1 "$1"
fi
# shellcheck disable=SC2016
exec bash -c 'exec 3<>"/dev/tcp/127.0.0.1/$0" || exit; cat <&0 >&3 & cat <&3; kill $!' "$1"
