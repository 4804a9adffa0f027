# Listens on the guest's loopback, and carries every connection over stdin and stdout.
# A frame is a connection's number, a length and that many bytes; one without bytes closes it.
# It needs only perl-base, which every system with apt has.
use strict;
use warnings;
use IO::Select;
use IO::Socket::INET;

$SIG{PIPE} = 'IGNORE';
binmode STDIN;
binmode STDOUT;
$| = 1;
my $listener = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 64) or die "cannot listen: $!\n";
my $select = IO::Select->new($listener, \*STDIN);
my ($inbox, $count, %socket, %number) = ('', 0);
print pack 'n', $listener->sockport;

sub hang_up {
    my $socket = delete $socket{ $_[0] } or return;
    delete $number{$socket};
    $select->remove($socket);
    close $socket;
}

while (1) {
    for my $ready ($select->can_read) {
        if ($ready == $listener) {
            my $socket = $listener->accept or next;
            $socket{ $number{$socket} = ++$count } = $socket;
            $select->add($socket);
        } elsif (my $number = $number{$ready}) {
            sysread $ready, my $bytes, 65536 or hang_up($number);
            print pack 'N N/a*', $number, $bytes // '';
        } elsif ($ready == \*STDIN) {
            sysread STDIN, $inbox, 262144, length $inbox or exit;
            while (length $inbox >= 8) {
                my ($number, $length) = unpack 'N N', $inbox;
                last if length $inbox < 8 + $length;
                my $bytes = substr substr($inbox, 0, 8 + $length, ''), 8;
                if (!$length) { hang_up($number) }
                elsif ($socket{$number}) { print { $socket{$number} } $bytes }
            }
        }
    }
}
