//! Text that is known only in part. The gaps are control characters, so that such text can be joined,
//! split and even parsed as code like any other.

use crate::pattern::escaped;

/// Unknown text from the guest. Within a path, it is taken to hold no slash.
pub const HOLE: char = '\0';
/// Unknown text that may span any number of folders, or none.
pub const DEEP: char = '\x01';
/// As a hole, but it may well be a name in the project: a value that the request leaves open, or known
/// values that were too many to keep.
pub const UNTOLD: char = '\x02';
/// What a program with no model has made of known text or of the project's data. A watch learns the files
/// that it names, so they are guessed only where there is none.
pub const COMPUTED: char = '\x03';
/// A part of the project's data. The words of that data which name a file from the root stand beside it.
pub const PICKED: char = '\x04';
/// The whole value of a variable that is not set.
pub const UNSET: &str = "\x10";
/// A NUL byte in a program's output.
pub const NUL: char = '\x11';

pub const GAPS: [char; 5] = [HOLE, DEEP, UNTOLD, COMPUTED, PICKED];
pub const UNKNOWN: &str = "\0";

pub fn has_gap(text: &str) -> bool {
    text.bytes().any(|byte| byte <= PICKED as u8)
}

/// Whether nothing at all is known of the text.
pub fn is_unknown(text: &str) -> bool {
    !text.is_empty() && text.trim_matches(GAPS).is_empty()
}

/// The gap that stands for an unknown part of `text`, and keeps where its own gaps come from.
pub fn gap_for(text: &str) -> char {
    [COMPUTED, UNTOLD, PICKED].into_iter().find(|&gap| text.contains(gap)).unwrap_or(HOLE)
}

/// For text that is about to be cut or changed: a picked word is then no longer a word of the data.
pub fn altered(text: &str) -> String {
    text.replace(PICKED, UNTOLD.encode_utf8(&mut [0; 4]))
}

/// Whether a file's byte would be mistaken for one of the tracer's own marks.
pub fn is_reserved(byte: u8) -> bool {
    matches!(byte, 0..=6 | 0x10..=0x12)
}

/// What comes before the first gap.
pub fn known_start(text: &str) -> &str {
    text.split(GAPS).next().unwrap_or_default()
}

/// What comes after the last gap.
pub fn known_end(text: &str) -> &str {
    text.rsplit(GAPS).next().unwrap_or_default()
}

/// The glob for every path that `text` may be.
pub fn as_glob(text: &str) -> String {
    gaps_to_wildcards(&escaped(text))
}

pub fn gaps_to_wildcards(pattern: &str) -> String {
    let mut parts = Vec::new();
    for part in pattern.split('/') {
        let mut stars = String::with_capacity(part.len());
        for (index, piece) in part.split(GAPS).enumerate() {
            if index > 0 && !stars.ends_with('*') {
                stars.push('*');
            }
            stars.push_str(piece);
        }
        if part.contains(DEEP) {
            // What precedes the gap may name a folder or start a file's name, so only the end is kept.
            parts.push("**".to_owned());
            let end = known_end(part);
            parts.extend((!end.is_empty()).then(|| format!("*{end}")));
        } else {
            parts.push(stars);
        }
    }
    parts.join("/")
}

/// The text for a person to read.
pub fn shown(text: &str) -> String {
    text.replace(DEEP, "**").replace(GAPS, "*")
}

/// A path without `.`, `..` and doubled slashes. Links are not consulted.
pub fn tidy(path: &str) -> String {
    let absolute = path.starts_with('/');
    let mut names = path.as_bytes()[usize::from(absolute)..].split(|&byte| byte == b'/');
    if names.all(|name| !matches!(name, b"" | b"." | b"..")) {
        return path.into();
    }
    let mut parts: Vec<&str> = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        match (part, parts.last()) {
            ("..", Some(last)) if last.contains(DEEP) => {}
            ("..", Some(&last)) if last != ".." => _ = parts.pop(),
            ("..", None) if absolute => {}
            _ => parts.push(part),
        }
    }
    match parts.join("/") {
        joined if absolute => format!("/{joined}"),
        joined if joined.is_empty() => ".".into(),
        joined => joined,
    }
}

/// `path` as seen from the folder `from`.
pub fn joined(from: &str, path: &str) -> String {
    if path.starts_with('/') { path.into() } else { [from.trim_end_matches('/'), path].join("/") }
}

/// The rest of `path` if it lies in `folder`: empty for the folder itself.
pub fn below<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(folder.trim_end_matches('/'))?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

/// Whether `text` can only be meant as a relative path.
pub fn is_dotted(text: &str) -> bool {
    text.starts_with("./") || text.starts_with("../")
}

/// As `dirname` prints it.
pub fn dirname(path: &str) -> &str {
    match path.trim_end_matches('/').rsplit_once('/') {
        Some((folder, _)) if !folder.trim_end_matches('/').is_empty() => folder.trim_end_matches('/'),
        _ if path.starts_with('/') => "/",
        _ => ".",
    }
}

/// As `basename` prints it.
pub fn basename(path: &str) -> &str {
    match path.trim_end_matches('/').rsplit('/').next() {
        Some("") | None => &path[..path.len().min(1)],
        Some(name) => name,
    }
}

pub fn extension(path: &str) -> &str {
    basename(path).rsplit_once('.').map_or("", |(_, extension)| extension)
}

/// Whether a link's target is where every guest has files of its own, and no host keeps a project's.
pub fn is_system_path(target: &str) -> bool {
    let folders =
        ["/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr"];
    let in_var = ["/var/cache", "/var/lib", "/var/log", "/var/run"];
    folders.iter().chain(&in_var).any(|folder| std::path::Path::new(target).starts_with(folder))
}
