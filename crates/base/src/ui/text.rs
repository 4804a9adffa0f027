//! Wording of values for the terminal.

use std::time::Duration;

/// Text that cannot steer a terminal: colours are dropped and other control characters spelled out.
pub fn plain(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in console::strip_ansi_codes(text).chars() {
        if c.is_control() && c != '\n' && c != '\t' {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

pub fn seconds(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{} ms", duration.as_millis()),
        1..60 => format!("{:.1} s", duration.as_secs_f64()),
        whole => format!("{} min {} s", whole / 60, whole % 60),
    }
}

/// "1 step", "2 steps".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// A file's name, short enough for a message.
pub fn shown(name: &[u8]) -> String {
    String::from_utf8_lossy(name).chars().take(300).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_stay_text() {
        assert_eq!(plain("\x1b[31mred\x1b[0m\x07\r"), "red\\u{7}\\r");
        assert!(!plain("\x1b]0;title\x07").contains('\x1b'));
    }
}
