//! Finds project paths inside longer text: `--key=/src/k`, `file:///src/a`, a line of a program's output.

use crate::partial_text::{GAPS, HOLE, has_gap};

/// How far past the mount a path is looked for.
const REACH: usize = 512;

/// For each place where `text` names something below `mount`, its path from the root. A name may hold spaces
/// and punctuation, so the longest one that `exists` wins. Failing that it is the first word, with a hole
/// for any wildcard or placeholder.
pub fn mentions(text: &str, mount: &str, mut exists: impl FnMut(&str) -> bool) -> Vec<String> {
    let mut found = Vec::new();
    if mount.len() < 2 {
        return found;
    }
    for (at, _) in text.match_indices(mount) {
        let lead = text[..at].chars().rev().take(REACH).take_while(|&c| in_name(c) || c == '/');
        // Two slashes come before it in a URL. Any other slash makes it the tail of a guest path.
        let nested = lead.skip_while(|&c| c == '/').any(|c| c == '/');
        let tail = &text[at + mount.len()..];
        // The root may be in quotes of its own: `'/src'/bin`.
        let tail = tail.strip_prefix(['"', '\'']).filter(|rest| rest.starts_with('/')).unwrap_or(tail);
        if nested || tail.trim_start_matches('.').starts_with(in_name) {
            continue;
        }
        let Some(tail) = tail.strip_prefix('/') else {
            found.push(if tail.starts_with(GAPS) { tail[..1].into() } else { String::new() });
            continue;
        };
        let tail = tail[..tail.floor_char_boundary(REACH)].lines().next().unwrap_or_default();
        let word = &tail
            [..tail.find(|c| !in_name(c) && !"/*?".contains(c) && !GAPS.contains(&c)).unwrap_or(tail.len())];
        let ends = tail.char_indices().filter(|&(_, c)| !in_name(c) && c != '/').map(|(end, _)| end);
        let mut ends: Vec<usize> =
            ends.chain([tail.len()]).filter(|&end| end >= word.len()).take(12).collect();
        ends.insert(0, word.trim_end_matches('.').len());
        let placeholder = tail[word.len()..].starts_with(['$', '{', '%', '[']);
        let names = ends.iter().rev().map(|&end| &tail[..end]).filter(|name| !has_gap(name));
        found.push(match names.into_iter().find(|name| exists(name)) {
            Some(name) if !(placeholder && name.len() <= word.len()) => name.into(),
            _ if placeholder => format!("{}{HOLE}", word.replace(['*', '?'], "\0")),
            _ => word.replace("**", "\x01").replace(['*', '?'], "\0"),
        });
    }
    found
}

fn in_name(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '-' | '.' | '+' | '~')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_found_at_their_boundaries() {
        let find = |text| mentions(text, "/src", |name| ["a b.txt", "k", "d/", ""].contains(&name));
        assert_eq!(find("--key=/src/k,file:///src/a b.txt: denied"), ["k", "a b.txt"]);
        assert_eq!(find("-I/src see /src/k."), ["", "k"]);
        assert_eq!(find("/src/d/*.conf /src/d/%s"), ["d/\0.conf", "d/\0"]);
        assert!(find("/usr/src/k /src2/k /src.old/k").is_empty());
    }
}
