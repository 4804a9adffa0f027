//! What `seal.sh` prints: the installed packages, and the facts that steps left.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Number, Value};
use tmpl_base::target::Arch;
use tmpl_model::receipt::LayerNotes;

static STRING_OR_NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|-?[0-9][-+.0-9eE]*"#).expect("a constant"));

pub fn read_seal(printed: &str, arch: Arch, notes: &mut LayerNotes) {
    let (mut facts, mut current) = (BTreeMap::<_, Vec<_>>::new(), "");
    for (kind, rest) in printed.lines().filter_map(|line| line.split_once(' ')) {
        match (kind, rest.split_once(' ')) {
            ("installed", Some((name, version))) => {
                notes.packages.insert(name.trim_end_matches(&format!(":{arch}")).into(), version.into());
            }
            ("fact", _) => {
                current = rest;
                facts.insert(current, Vec::new());
            }
            ("line", _) => facts.entry(current).or_default().push(rest),
            _ => {}
        }
    }
    notes.facts.extend(facts.into_iter().map(|(name, lines)| (name.into(), fact(lines.join("\n").trim()))));
}

/// JSON, or else text. A number that would not come back as written, such as `3.10`, is text too.
fn fact(text: &str) -> Value {
    let exact = STRING_OR_NUMBER.replace_all(text, |found: &Captures| {
        let token = &found[0];
        let lasts = token.starts_with('"') || token.parse::<Number>().is_ok_and(|it| it.to_string() == token);
        if lasts { token.to_owned() } else { format!("\"{token}\"") }
    });
    serde_json::from_str(&exact).unwrap_or_else(|_| text.into())
}
