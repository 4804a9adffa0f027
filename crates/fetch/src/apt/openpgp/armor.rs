//! ASCII armor: packets in base64, between a `BEGIN` line and an `END` line.

use base64::prelude::{BASE64_STANDARD, Engine};

pub struct Block {
    pub bytes: Vec<u8>,
    /// The checksum is optional.
    pub has_wrong_checksum: bool,
}

/// Spaces and tabs at the end of a line never count.
pub fn trim(line: &str) -> &str {
    line.trim_end_matches([' ', '\t'])
}

/// The packets of each block of public keys. Other text is passed over.
pub fn key_blocks(text: &str) -> Vec<Vec<u8>> {
    let (mut lines, mut blocks) = (text.lines(), Vec::new());
    while lines.any(|line| trim(line) == "-----BEGIN PGP PUBLIC KEY BLOCK-----") {
        // apt does not look at a key's checksum either.
        blocks.extend(read_block(&mut lines, "-----END PGP PUBLIC KEY BLOCK-----").map(|block| block.bytes));
    }
    blocks
}

/// Reads what follows a `BEGIN` line, up to and including the line `end`.
pub fn read_block<'a>(lines: &mut impl Iterator<Item = &'a str>, end: &str) -> Option<Block> {
    let mut lines = lines.map(trim);
    let is_header =
        |line: &str| line.split_once(':').is_some_and(|(_, it)| it.is_empty() || it.starts_with(' '));
    lines.find(|line| !is_header(line)).filter(|line| line.is_empty())?;

    let (mut encoded, mut checksum) = (String::new(), None);
    loop {
        match lines.next()? {
            line if line == end => break,
            "" => {}
            _ if checksum.is_some() => return None,
            line if line.len() == 5 && line.starts_with('=') => checksum = line.get(1..),
            line => encoded.push_str(line),
        }
    }
    let bytes = BASE64_STANDARD.decode(encoded).ok()?;
    let has_wrong_checksum = checksum.is_some_and(|given| given != checksum_of(&bytes));
    Some(Block { bytes, has_wrong_checksum })
}

/// CRC-24, in base64.
pub fn checksum_of(bytes: &[u8]) -> String {
    let shift = |crc: u32, _| if crc & 0x80_0000 == 0 { crc << 1 } else { (crc << 1) ^ 0x186_4cfb };
    let crc = bytes.iter().fold(0xb7_04ce, |crc, &byte| (0..8).fold(crc ^ (u32::from(byte) << 16), shift));
    BASE64_STANDARD.encode(&crc.to_be_bytes()[1..])
}
