//! The rule for the shell text of `run`, `start` and `ready`: a command that fails is a failure, unless the
//! text asks it as a question or its reader left early.
//!
//! `set -e` overlooks the writers of a pipe, substitutions, jobs, `!` and all but the end of `a && b`, and
//! `pipefail` also blames `yes` and a `grep` that found nothing. So the text is rewritten: each such failure
//! becomes the status of a plain command, and the shell's own `-e` decides whether that stops the text.
//! Words are only inserted, and no line is, so the text means what it meant and its lines keep their numbers.

mod expected_failures;
mod rewrite;
mod script_wide_flags;
#[cfg(test)]
mod tests;
mod walk;

use tmpl_trace::syntax::parse;

use crate::guest::{Script, quote};

pub const HELPERS: Script = Script { name: "strict.sh", text: include_str!("helpers.sh") };

/// What a shell with `-e` is to run for `text`, or `None` if that is the text itself. The guest must have
/// `HELPERS` at `helpers`, and may write files whose names start with `notes`.
pub fn rewritten(text: &str, helpers: &str, notes: &str) -> Option<String> {
    let script = parse(text, 1);
    let mut insertions = rewrite::insertions(text, &script.body);
    if let Some(fault) = &script.fault {
        // If the fault is real, the shell says so before it gets here.
        let message =
            format!("tmpl cannot read line {}: {}; move this text to a script", fault.line, fault.message);
        insertions.push((script.fault_at, format!("printf '%s\\n' {} >&2; exit 2; ", quote(&message))));
    }
    if insertions.is_empty() {
        return None;
    }
    insertions.sort_by_key(|(at, _)| *at);
    let (mut result, mut copied) = (format!("__tmpl_notes={notes}; . {helpers}; "), 0);
    for (at, words) in &insertions {
        result.extend([&text[copied..*at], words]);
        copied = *at;
    }
    Some(result + &text[copied..])
}
