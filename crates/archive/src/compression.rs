//! Compression, told by its first bytes and never by a file's name.
//!
//! The agent's program lacks the decoders that are written in C, since it is compiled for other systems.

use std::io::{self, BufRead, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;

use crate::headers::is_header;
use crate::lzw::LzwDecoder;

#[cfg(feature = "c-decoders")]
use liblzma::{bufread::XzDecoder, stream::Stream};

/// Twice what `xz -9` needs, and zstd's own default limit.
pub const WINDOW_LIMIT: u64 = 130 << 20;

type Start<'a, R> = fn(R) -> io::Result<Box<dyn Member<R> + 'a>>;

/// The stream's content, or the stream itself if it is not compressed.
pub fn decompress<'a, R: BufRead + 'a>(mut input: R) -> io::Result<Box<dyn Read + 'a>> {
    let start: Start<R> = match input.fill_buf()? {
        // A tar starts with a file's name, which may be anything.
        first if is_header(first) => return Ok(Box::new(input)),
        [0x1f, 0x8b, ..] => |input| Ok(Box::new(GzDecoder::new(input))),
        [0x1f, 0x9d, ..] => return Ok(Box::new(LzwDecoder::new(input)?)),
        // xz, and its forerunner lzma.
        #[cfg(feature = "c-decoders")]
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] | [0x5d, 0, 0, ..] => {
            |input| Ok(Box::new(XzDecoder::new_stream(input, Stream::new_auto_decoder(WINDOW_LIMIT, 0)?)))
        }
        #[cfg(feature = "c-decoders")]
        [b'L', b'Z', b'I', b'P', ..] => {
            |input| Ok(Box::new(XzDecoder::new_stream(input, Stream::new_lzip_decoder(WINDOW_LIMIT, 0)?)))
        }
        // The second form is a frame to skip, which `pzstd` writes first.
        #[cfg(feature = "c-decoders")]
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            |input| Ok(Box::new(zstd::Decoder::with_buffer(input)?.single_frame()))
        }
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, ..] => |input| Ok(Box::new(BzDecoder::new(input))),
        _ => return Ok(Box::new(input)),
    };
    Ok(Box::new(Members { current: Some(start(input)?), start }))
}

/// Compressed streams, one after the other. Zeros may follow each, as a tar that writes to a pipe or a tape
/// fills its last record with them. The crates' own readers of several members take those for damage.
struct Members<'a, R> {
    current: Option<Box<dyn Member<R> + 'a>>,
    start: Start<'a, R>,
}

impl<R: BufRead> Read for Members<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(mut member) = self.current.take() {
            let read = member.read(buffer);
            if !matches!(read, Ok(0)) || buffer.is_empty() {
                self.current = Some(member);
                return read;
            }
            let mut input = member.rest();
            while let zeros @ 1.. = input.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
                input.consume(zeros);
            }
            if !input.fill_buf()?.is_empty() {
                self.current = Some((self.start)(input)?);
            }
        }
        Ok(0)
    }
}

trait Member<R>: Read {
    fn rest(self: Box<Self>) -> R;
}

macro_rules! members {
    ($($decoder:ty),*) => {$(
        impl<R: BufRead> Member<R> for $decoder {
            fn rest(self: Box<Self>) -> R {
                self.into_inner()
            }
        }
    )*};
}

members!(GzDecoder<R>, BzDecoder<R>);
#[cfg(feature = "c-decoders")]
members!(XzDecoder<R>, zstd::Decoder<'static, R>);
