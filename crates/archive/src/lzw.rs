//! The format of `compress`, as in `.tar.Z`. The LZW crates know GIF's and TIFF's, whose codes are packed otherwise.

use std::collections::VecDeque;
use std::io::{self, Read};

const FIRST_WIDTH: usize = 9;
const CLEAR: usize = 256;

pub struct LzwDecoder<R> {
    input: R,
    widest: usize,
    can_clear: bool,
    width: usize,
    /// For each code: the code of its text less the last byte, and that byte.
    table: Vec<(usize, u8)>,
    /// The code before, and the first byte of its text.
    previous: Option<(usize, u8)>,
    decoded: VecDeque<u8>,
}

impl<R: Read> LzwDecoder<R> {
    pub fn new(mut input: R) -> io::Result<Self> {
        let mut header = [0; 3];
        input.read_exact(&mut header)?;
        let (widest, can_clear) = (usize::from(header[2] & 0x1f), header[2] & 0x80 != 0);
        if !(FIRST_WIDTH..=16).contains(&widest) {
            return Err(corrupt());
        }
        let table = (0..256 + usize::from(can_clear)).map(|code| (0, code as u8)).collect();
        Ok(Self {
            input,
            widest,
            can_clear,
            width: FIRST_WIDTH,
            table,
            previous: None,
            decoded: VecDeque::new(),
        })
    }

    /// Codes come in groups of eight, and a group ends early when their width changes. Returns whether there was one.
    fn decode_group(&mut self) -> io::Result<bool> {
        let (width, mut group) = (self.width, Vec::new());
        self.input.by_ref().take(width as u64).read_to_end(&mut group)?;
        let bits = group.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte));
        for position in 0..group.len() * 8 / width {
            let code = (bits >> (position * width)) as usize & ((1 << width) - 1);
            if self.can_clear && code == CLEAR {
                self.table.truncate(CLEAR + 1);
                (self.width, self.previous) = (FIRST_WIDTH, None);
                break;
            }
            self.decode(code)?;
            if self.table.len() == 1 << width && width < self.widest {
                self.width += 1;
                break;
            }
        }
        Ok(!group.is_empty())
    }

    fn decode(&mut self, code: usize) -> io::Result<()> {
        let (mut rest, mut reversed) = match self.previous {
            _ if code < self.table.len() => (code, Vec::new()),
            // The code that is about to be defined.
            Some((previous, first)) if code == self.table.len() => (previous, vec![first]),
            _ => return Err(corrupt()),
        };
        while rest >= 256 {
            reversed.push(self.table[rest].1);
            rest = self.table[rest].0;
        }
        reversed.push(rest as u8);
        self.decoded.extend(reversed.iter().rev());
        if let Some((previous, _)) = self.previous.replace((code, rest as u8))
            && self.table.len() < 1 << self.widest
        {
            self.table.push((previous, rest as u8));
        }
        Ok(())
    }
}

impl<R: Read> Read for LzwDecoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.is_empty() && self.decode_group()? {}
        self.decoded.read(buffer)
    }
}

fn corrupt() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "corrupt data of `compress`")
}
