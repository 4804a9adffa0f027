//! gzip on all cores, as one ordinary stream. Pieces are compressed apart, each knowing the end of the
//! one before, so the bytes do not depend on how many cores there are.

use std::io::{self, Read, Write};
use std::sync::mpsc;
use std::thread;

use flate2::{Compress, Compression, Crc, FlushCompress};

const PIECE: usize = 256 << 10;
const WINDOW: usize = 32 << 10;
/// Each takes about 1.5 MiB.
const MAX_WORKERS: usize = 48;
/// Higher levels cost far more time than they save in bytes.
const LEVEL: u32 = 3;
/// With no name, time or system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255];
/// A last block that holds nothing.
const END: [u8; 2] = [3, 0];

pub fn gzip(input: impl Read, out: impl Write) -> io::Result<()> {
    on_threads(thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_WORKERS)), input, out)
}

fn on_threads(count: usize, mut input: impl Read, mut out: impl Write) -> io::Result<()> {
    let lost = || io::Error::other("a compressing thread has ended");
    thread::scope(|scope| {
        let start = |_| {
            let (give, pieces) = mpsc::channel::<(Vec<u8>, Vec<u8>)>();
            let (done, take) = mpsc::channel();
            scope.spawn(move || {
                pieces.iter().try_for_each(|(before, piece)| done.send(deflate(&before, &piece)))
            });
            (give, take)
        };
        let workers: Vec<_> = (0..count).map(start).collect();
        let (mut given, mut taken, mut ended) = (0, 0, false);
        let (mut before, mut crc) = (Vec::new(), Crc::new());
        out.write_all(&HEADER)?;
        while !ended || taken < given {
            if ended || given - taken == 2 * count {
                out.write_all(&workers[taken % count].1.recv().map_err(|_| lost())??)?;
                taken += 1;
                continue;
            }
            let mut piece = Vec::with_capacity(PIECE);
            ended = input.by_ref().take(PIECE as u64).read_to_end(&mut piece)? < PIECE;
            crc.update(&piece);
            let tail = piece[piece.len().saturating_sub(WINDOW)..].to_vec();
            workers[given % count]
                .0
                .send((std::mem::replace(&mut before, tail), piece))
                .map_err(|_| lost())?;
            given += 1;
        }
        out.write_all(&[&END[..], &crc.sum().to_le_bytes(), &crc.amount().to_le_bytes()].concat())?;
        out.flush()
    })
}

/// Whole blocks that end on a byte, so that the next piece can follow.
fn deflate(before: &[u8], piece: &[u8]) -> io::Result<Vec<u8>> {
    let mut compress = Compress::new(Compression::new(LEVEL), false);
    if !before.is_empty() {
        compress.set_dictionary(before)?;
    }
    let mut out = Vec::new();
    while out.len() == out.capacity() {
        out.reserve_exact(PIECE + PIECE / 64);
        compress.compress_vec(&piece[compress.total_in() as usize..], &mut out, FlushCompress::Sync)?;
    }
    Ok(out)
}

#[cfg(test)]
mod tests {
    use super::*;
    use tmpl_base::digest::Digest;

    #[test]
    fn any_length_comes_back_and_the_cores_change_no_byte() {
        let line = |number: u32| Digest::of((number % 700).to_le_bytes()).to_string().into_bytes();
        let text: Vec<u8> = (0..20_000).flat_map(line).collect();
        for length in [0, 1, PIECE, PIECE + 1, text.len()] {
            let [one, three] = [1, 3].map(|count| {
                let mut out = Vec::new();
                on_threads(count, &text[..length], &mut out).unwrap();
                out
            });
            assert!(one == three, "{length}");
            let mut back = Vec::new();
            flate2::read::GzDecoder::new(&one[..]).read_to_end(&mut back).unwrap();
            assert!(back == text[..length], "{length}");
        }
    }
}
