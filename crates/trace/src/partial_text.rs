//! Text that is known only in part. The gaps are control characters, so that such text can be joined,
//! split and even parsed as code like any other.

use crate::pattern::escaped;

/// Unknown text. Within a path, it is taken to hold no slash.
pub const HOLE: char = '\0';
/// Unknown text that may span any number of folders, or none.
pub const DEEP: char = '\x01';
/// The whole value of a variable that is not set.
pub const UNSET: &str = "\x02";
/// A NUL byte in a program's output.
pub const NUL: char = '\x03';

pub const GAPS: [char; 2] = [HOLE, DEEP];
pub const UNKNOWN: &str = "\0";

pub fn has_gap(text: &str) -> bool {
    text.bytes().any(|byte| byte <= DEEP as u8)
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
    text.replace(HOLE, "*").replace(DEEP, "**")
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
