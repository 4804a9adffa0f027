//! Filters that choose, count or reorder whole lines.

use super::posix_regex::{Dialect, PosixRegex, translate};
use super::{Model, Options, Printed, terminated};

pub fn grep(name: &str, options: &Options, patterns: &str) -> Option<Model> {
    options.only(
        "e f E F G q s v i w x o c m h a regexp file extended-regexp fixed-strings quiet silent no-messages \
         invert-match ignore-case word-regexp line-regexp only-matching count max-count no-filename color",
    )?;
    let dialect =
        Dialect { extended: name == "egrep" || options.has("E extended-regexp"), ..Dialect::default() };
    let is_fixed = name == "fgrep" || options.has("F fixed-strings");
    let one = |pattern| if is_fixed { Some(regex::escape(pattern)) } else { translate(pattern, dialect) };
    let any = patterns.split('\n').map(one).collect::<Option<Vec<_>>>()?.join("|");
    let pattern = match () {
        () if crate::partial_text::has_gap(&any) => return None,
        () if options.has("x line-regexp") => format!("^(?:{any})$"),
        () if options.has("w word-regexp") => format!(r"\b{{start-half}}(?:{any})\b{{end-half}}"),
        () => any,
    };
    let regex = PosixRegex::translated(&pattern, options.has("i ignore-case"))?;
    let most = options.value("m max-count").map_or(Some(usize::MAX), |most| most.known()?.parse().ok())?;
    let [inverts, quiet, counts, parts] =
        ["v invert-match", "q quiet silent", "c count", "o only-matching"].map(|names| options.has(names));
    Model::new(false, move |input| {
        let lines = input.split_terminator('\n').filter(|line| regex.is_match(line) != inverts);
        let lines: Vec<&str> = lines.take(most).collect();
        let text = match () {
            () if quiet => String::new(),
            () if counts => format!("{}\n", lines.len()),
            () if parts => {
                let mut found = Vec::new();
                for line in &lines {
                    found.extend(regex.matches(line)?.iter().map(|part| &line[part.get_match().range()]));
                }
                terminated(found.into_iter().filter(|part| !part.is_empty()))
            }
            () => terminated(&lines),
        };
        // No input at all most likely comes from a command whose messages the tracer does not know.
        Some(Printed { ok: (!input.is_empty()).then_some(!lines.is_empty()), ..text.into() })
    })
}

pub fn model(name: &str, options: &Options) -> Option<Model> {
    match name {
        "head" | "tail" => ends(name == "head", options),
        "sort" => {
            options.only("u r unique reverse")?;
            let (unique, reverse) = (options.has("u unique"), options.has("r reverse"));
            reordering(move |lines| {
                lines.sort_unstable_by(|a, b| if reverse { b.cmp(a) } else { a.cmp(b) });
                lines.dedup_by(|a, b| unique && a == b);
            })
        }
        "uniq" => options.only("").and_then(|()| reordering(|lines| lines.dedup())),
        "tac" if options.given.is_empty() => {
            Model::new(false, |input| Some(input.split_inclusive('\n').rev().collect::<String>()))
        }
        "dos2unix" if options.operands.is_empty() => {
            Model::new(true, |input| Some(input.replace("\r\n", "\n")))
        }
        "wc" if options.operands.is_empty() && options.has("l") => {
            options.only("l")?;
            Model::new(false, |input| {
                (!input.is_empty()).then(|| format!("{}\n", input.matches('\n').count()))
            })
        }
        "paste" if options.has("s") => {
            options.only("s d")?;
            let glue = options
                .value("d")
                .map_or(Some("\t"), |glue| glue.known())
                .filter(|it| it.len() == 1)?
                .to_owned();
            Model::new(false, move |input| {
                Some(input.split_terminator('\n').collect::<Vec<_>>().join(&glue) + "\n")
            })
        }
        _ => None,
    }
}

fn reordering(change: impl Fn(&mut Vec<&str>) + 'static) -> Option<Model> {
    Model::new(false, move |input| {
        let mut lines = input.split_terminator('\n').collect();
        change(&mut lines);
        Some(terminated(lines))
    })
}

/// `head` and `tail`.
fn ends(is_head: bool, options: &Options) -> Option<Model> {
    options.only("n lines q 0 1 2 3 4 5 6 7 8 9")?;
    // `-25` is read as the options 2 and 5.
    let digits =
        options.given.iter().map(|(name, _)| name.as_str()).filter(|name| name.parse::<u8>().is_ok());
    let digits: String = digits.collect();
    let count = match options.value("n lines") {
        Some(count) => count.known()?,
        None if digits.is_empty() => "10",
        None => &digits,
    };
    let (sign, count) = (count.chars().next()?, count.trim_start_matches(['+', '-']).parse::<usize>().ok()?);
    Model::new(false, move |input| {
        let lines: Vec<&str> = input.split_inclusive('\n').collect();
        let (from_start, from_end) = (count.min(lines.len()), lines.len().saturating_sub(count));
        let kept = match (is_head, sign) {
            (true, '-') => &lines[..from_end],
            (true, _) => &lines[..from_start],
            (false, '+') => &lines[count.saturating_sub(1).min(lines.len())..],
            (false, _) => &lines[from_end..],
        };
        Some(kept.concat())
    })
}
