//! Backslash escapes, as `$'…'`, `printf` and `echo -e` read them.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Escapes {
    /// `$'…'` and the format of `printf`.
    C,
    /// `echo -e` and `%b`, where an octal number starts with an extra 0.
    Echo,
}

/// An escaped NUL becomes `nul`, since the tracer has its own use for that character.
pub fn unescape(text: &str, style: Escapes, nul: char) -> String {
    let mut out = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    while let Some((&byte, after)) = rest.split_first() {
        rest = after;
        let (b'\\', Some(&code)) = (byte, rest.first()) else {
            out.push(byte);
            continue;
        };
        let (skip, radix, most) = match code {
            b'0' if style == Escapes::Echo => (0, 8, 4),
            b'0'..=b'7' => (0, 8, 3),
            b'x' => (1, 16, 2),
            b'u' => (1, 16, 4),
            b'U' => (1, 16, 8),
            _ => {
                match b"abefnrtvE\\".iter().position(|&known| known == code) {
                    Some(index) => out.push(b"\x07\x08\x1b\x0c\n\r\t\x0b\x1b\\"[index]),
                    None if style == Escapes::C && b"'\"?".contains(&code) => out.push(code),
                    None => out.extend([b'\\', code]),
                }
                rest = &rest[1..];
                continue;
            }
        };
        let digits = rest[skip..].iter().take(most).map_while(|&digit| char::from(digit).to_digit(radix));
        let (count, number) =
            digits.fold((0, 0), |(count, number), digit| (count + 1, number * radix + digit));
        rest = &rest[skip + count..];
        let wide = matches!(code, b'u' | b'U');
        match if wide { number } else { number & 0xff } {
            _ if count == 0 => out.extend([b'\\', code]),
            0 => out.extend(nul.encode_utf8(&mut [0; 4]).bytes()),
            number if wide => {
                out.extend(char::from_u32(number).unwrap_or('?').encode_utf8(&mut [0; 4]).bytes())
            }
            number => out.push(number as u8),
        }
    }
    String::from_utf8_lossy(&out).into_owned()
}
