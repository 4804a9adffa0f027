//! What a text does anywhere in it, which changes the rule for all of it.

use std::collections::HashSet;

use tmpl_trace::syntax::Statement;

use super::walk::each_simple;

#[derive(Default)]
pub struct ScriptWideFlags<'a> {
    pub turns_errexit_off: bool,
    pub kills: bool,
    pub waits_for_all: bool,
    pub waits_for_one: bool,
    /// Functions that it hands to another shell, where the helpers are not.
    pub exported: HashSet<&'a str>,
}

pub fn script_flags(body: &[Statement]) -> ScriptWideFlags<'_> {
    let mut script_flags = ScriptWideFlags::default();
    each_simple(body, &mut |words| match words {
        ["set", "+o", "errexit", ..] => script_flags.turns_errexit_off = true,
        ["set", flags @ ..] => {
            script_flags.turns_errexit_off |= flags.iter().any(|it| it.starts_with('+') && it.contains('e'))
        }
        ["wait"] => script_flags.waits_for_all = true,
        ["wait", ..] => script_flags.waits_for_one = true,
        ["export" | "declare" | "typeset", flags, names @ ..]
            if flags.starts_with('-') && flags.contains('f') =>
        {
            script_flags.exported.extend(if names.is_empty() { &["?"] } else { names });
        }
        _ => script_flags.kills |= words.iter().any(|word| matches!(*word, "kill" | "pkill" | "killall")),
    });
    script_flags
}
