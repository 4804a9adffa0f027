//! The small values of a project's files. Each is checked as it is read, so that its error has a line.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use tmpl_base::error::{Error, Place, Result};
use toml::Spanned;

use super::toml_file::Document;

pub type Env = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub struct Located<T> {
    pub value: T,
    pub place: Place,
}

/// Declares a string that is accepted only if `$check` returns a value for it.
macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident($inner:ty), $check:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(pub $inner);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                $check(&text).map(Self)
            }
        }
    };
}

checked_string!(Span(Duration), duration);
checked_string!(VariableName(String), variable_name);
checked_string!(
    /// Any text that can be passed to a program.
    Text(String),
    text
);
checked_string!(GuestPath(String), guest_path);
checked_string!(
    /// A guest path whose contents survive the step.
    LastingPath(String),
    lasting_path
);
checked_string!(Package(String), package);
checked_string!(User(String), user);
checked_string!(Mode(u32), mode);

pub type RawEnv = BTreeMap<VariableName, Text>;

pub fn env(raw: RawEnv) -> Env {
    raw.into_iter().map(|(name, value)| (name.0, value.0)).collect()
}

pub type RawAssignments = BTreeMap<VariableName, Spanned<Text>>;

/// A key of an `env` table, whose value is not yet expanded.
#[derive(Debug)]
pub struct Assignment {
    pub name: String,
    pub value: String,
    pub place: Place,
}

/// In the order of the file.
pub fn assignments(document: &Document, raw: RawAssignments) -> Vec<Assignment> {
    let mut entries = Vec::from_iter(raw);
    entries.sort_by_key(|(_, value)| value.span().start);
    let entries = entries.into_iter().map(|(name, value)| (name.0, document.locate(value)));
    entries.map(|(name, Located { value, place })| Assignment { name, value: value.0, place }).collect()
}

pub fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(&text.trim().to_lowercase())
        .ok()
        .filter(|duration| !duration.is_zero() && duration.as_secs() <= 366 * 86_400)
        .ok_or_else(|| {
            format!("`{text}` is not a duration of up to a year; write one such as 90s, 10m or 1h30m")
        })
}

fn variable_name(name: &str) -> Result<String, String> {
    let valid = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !valid {
        return Err(format!("`{name}` cannot be a variable's name; use letters, digits and `_`"));
    }
    if ["TMPL_SRC", "TMPL_BACKEND", "TMPL_ARCH", "TMPL_SIZE", "TMPL_EVIDENCE"].contains(&name) {
        return Err(format!("tmpl sets `{name}` itself; choose another name"));
    }
    Ok(name.to_owned())
}

fn text(text: &str) -> Result<String, String> {
    match text.contains('\0') {
        true => Err("this text holds a NUL character; remove it".into()),
        false => Ok(text.to_owned()),
    }
}

pub fn guest_path(path: &str) -> Result<String, String> {
    if !text(path)?.starts_with('/') || path.split('/').any(|part| part == "..") {
        return Err(format!(
            "`{path}` is not a full path in the guest; start it with `/` and leave out `..`"
        ));
    }
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let slash = if path.ends_with('/') && !parts.is_empty() { "/" } else { "" };
    Ok(format!("/{}{slash}", parts.join("/")))
}

fn lasting_path(path: &str) -> Result<String, String> {
    let path = guest_path(path)?;
    match path.split('/').nth(1) {
        Some(top @ ("tmp" | "run" | "tmpl" | "proc" | "sys" | "dev")) => {
            Err(format!("nothing under /{top} survives a step; choose a place such as /opt or /var/tmp"))
        }
        _ => Ok(path),
    }
}

fn package(name: &str) -> Result<String, String> {
    let valid = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.:=~/*_".contains(c));
    valid
        .then(|| name.to_owned())
        .ok_or_else(|| format!("`{name}` is not a package's name; give each package as a string of its own"))
}

pub fn user(name: &str) -> Result<String, String> {
    let part = |part: &str| {
        part.starts_with(|c| c != '-') && part.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
    };
    name.splitn(2, ':')
        .all(part)
        .then(|| name.to_owned())
        .ok_or_else(|| format!("`{name}` is not a user; write a name or a number, and `:group` if you like"))
}

fn mode(text: &str) -> Result<u32, String> {
    u32::from_str_radix(text, 8)
        .ok()
        .filter(|&mode| mode <= 0o7777)
        .ok_or_else(|| format!("`{text}` is not a file mode; write it in octal, such as \"644\""))
}

/// Names end up in file names, image tags and labels, so they keep to what all of those accept.
pub fn check_name(name: &str) -> Result<()> {
    if name == name_from(name) {
        return Ok(());
    }
    Err(Error::usage(format!("`{name}` cannot be a name")).hint(format!(
        "use up to 63 lower-case letters and digits, joined by single `-`, `_` or `.`, such as `{}`",
        name_from(name)
    )))
}

/// The valid name that is closest to any text.
pub fn name_from(text: &str) -> String {
    let joints = ['-', '_', '.'];
    let mut name = String::new();
    for c in text.to_lowercase().chars() {
        if c.is_ascii_alphanumeric() {
            name.push(c);
        } else if !name.is_empty() && !name.ends_with(joints) {
            name.push(if joints.contains(&c) { c } else { '-' });
        }
    }
    name.truncate(63);
    match name.trim_end_matches(joints) {
        "" => "project".to_owned(),
        name => name.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        for text in ["30m", "30 min", "30 Minutes", "1800s", "29m 60s", "0.5h"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(1800)), "{text}");
        }
        for text in ["", "30", "soon", "0s", "-1m", "9999years"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn any_folder_name_gives_a_valid_name() {
        assert_eq!(name_from("My Café (2)"), "my-caf-2");
        assert_eq!(name_from("..."), "project");
        assert!(check_name("web_1.x-y").is_ok());
        assert!(check_name("Web").is_err());
    }

    #[test]
    fn guest_paths_are_normalised_before_they_are_judged() {
        assert_eq!(lasting_path("/opt//kit/./"), Ok("/opt/kit/".into()));
        assert!(lasting_path("//./tmp/x").is_err());
        assert!(lasting_path("/opt/../tmp").is_err());
        assert!(lasting_path("/tmpfiles").is_ok());
    }
}
