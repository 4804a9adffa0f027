//! How packets, subpackets and numbers are framed. Every read is checked against the end of the input.

pub const SIGNATURE: u8 = 2;
pub const PUBLIC_KEY: u8 = 6;
pub const MARKER: u8 = 10;
pub const TRUST: u8 = 12;
pub const USER_ID: u8 = 13;
pub const PUBLIC_SUBKEY: u8 = 14;
pub const USER_ATTRIBUTE: u8 = 17;
pub const PADDING: u8 = 21;

pub struct Packet<'a> {
    pub tag: u8,
    pub body: &'a [u8],
    /// With its header.
    pub whole: &'a [u8],
}

pub struct Subpacket<'a> {
    pub kind: u8,
    /// A reader that does not know it must refuse the signature.
    pub is_critical: bool,
    pub body: &'a [u8],
}

/// The bytes that are still to be read.
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// A big-endian number of at most four bytes.
    pub fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Bytes that follow their count, which is `width` bytes wide.
    pub fn counted(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.number(width)?;
        self.take(length)
    }

    /// A multiprecision integer, without leading zeros.
    pub fn mpi(&mut self) -> Option<&'a [u8]> {
        let bits = self.number(2)?;
        let mut bytes = self.take(bits.div_ceil(8))?;
        while let [0, rest @ ..] = bytes {
            bytes = rest;
        }
        Some(bytes)
    }

    /// Partial and indeterminate lengths are refused: only packets of data may have them.
    pub fn packet(&mut self) -> Option<Packet<'a>> {
        let (start, first) = (self.0, self.byte()?);
        let (tag, length) = match (first >> 6, first & 3) {
            (0b11, _) => (first & 0x3f, self.length(223)?),
            (0b10, width @ 0..=2) => (first >> 2 & 0xf, self.number(1 << width)?),
            _ => return None,
        };
        let body = self.take(length)?;
        Some(Packet { tag, body, whole: self.read_since(start) })
    }

    pub fn subpacket(&mut self) -> Option<Subpacket<'a>> {
        let length = self.length(254)?;
        let (first, body) = self.take(length)?.split_first()?;
        Some(Subpacket { kind: first & 0x7f, is_critical: first & 0x80 != 0, body })
    }

    /// What has been read since the cursor held `start`.
    pub fn read_since(&self, start: &'a [u8]) -> &'a [u8] {
        &start[..start.len() - self.0.len()]
    }

    /// A length of one, two or five bytes. One of two bytes starts with at most `last_of_two`.
    fn length(&mut self, last_of_two: u8) -> Option<usize> {
        match self.byte()? {
            first @ 0..192 => Some(first.into()),
            255 => self.number(4),
            first if first <= last_of_two => Some((usize::from(first - 192) << 8) + self.number(1)? + 192),
            _ => None,
        }
    }
}
