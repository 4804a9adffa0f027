//! `--env-file`, by Compose's rules, except that `$` is text: a value is often a password. dotenvy
//! would expand it.

use tmpl_base::error::{Error, Place, Result};

/// Each entry as `-e` would take it, with its place. No error repeats the text, which may be secret.
pub fn parse(file: &str, text: &str) -> Result<Vec<(Place, String)>> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let mut lines = (1..).zip(text.split('\n'));
    let mut entries = Vec::new();
    while let Some((number, line)) = lines.next() {
        let (place, line) = (Place::new(file, number), line.trim_start());
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let exported = line.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t']));
        let line = exported.unwrap_or(line);
        let halves = [line.split_once('='), line.split_once(": ")].into_iter().flatten();
        let entry = match halves.min_by_key(|(name, _)| name.len()).filter(|(name, _)| !name.contains('#')) {
            None => uncommented(line).to_owned(),
            Some((name, rest)) => {
                let value = match rest.trim_start().split_at_checked(1) {
                    Some((quote @ ("\"" | "'"), rest)) => {
                        let more = lines.by_ref().map(|(_, line)| line);
                        quoted(quote == "\"", [rest].into_iter().chain(more)).map_err(|it| it.at(&place))?
                    }
                    _ => uncommented(rest).to_owned(),
                };
                format!("{}={value}", name.trim())
            }
        };
        entries.push((place, entry));
    }
    Ok(entries)
}

/// A comment begins at a `#` that follows a space.
fn uncommented(text: &str) -> &str {
    let comment = text.match_indices('#').find(|(at, _)| text[..*at].ends_with(char::is_whitespace));
    text[..comment.map_or(text.len(), |(at, _)| at)].trim()
}

/// Reads from behind an opening quote to the end of the line that closes it.
fn quoted<'a>(double: bool, lines: impl Iterator<Item = &'a str>) -> Result<String> {
    let quote = if double { '"' } else { '\'' };
    let mut value = String::new();
    for line in lines {
        let mut rest = line.chars();
        while let Some(character) = rest.next() {
            if character == quote {
                let rest = rest.as_str().trim_start();
                return match rest.is_empty() || rest.starts_with('#') {
                    true => Ok(value),
                    false => Err(Error::usage("this value goes on after its closing quote")
                        .hint(format!("quote all of it, and write \\{quote} for a quote inside"))),
                };
            }
            match (character == '\\').then(|| rest.next()).flatten() {
                None => value.push(character),
                Some(next) if next == quote => value.push(quote),
                Some(next) => match escaped(next).filter(|_| double) {
                    Some(meant) => value.push(meant),
                    None => value.extend([character, next]),
                },
            }
        }
        value.push('\n');
    }
    Err(Error::usage("this value's quote is never closed").hint(format!("end the value with {quote}")))
}

fn escaped(character: char) -> Option<char> {
    match character {
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        '\\' | '$' => Some(character),
        _ => None,
    }
}
