//! `set`, `shopt`, `shift`, `getopts` and `trap`.

use crate::partial_text::{GAPS, UNSET, has_gap};
use crate::shell::Tracer;
use crate::shell::fields::{self, Count, Field};
use crate::shell::flow::Flow;
use crate::shell::programs::Options;
use crate::shell::state::Setting;
use crate::shell::truth::Truth;
use crate::shell::value::Value;

/// Holds how far `getopts` has come within a cluster such as `-abc`. No script can spell this name.
const CLUSTER: &str = "OPTIND cluster";

pub fn setting(name: &str) -> Option<Setting> {
    Some(match name {
        "e" | "errexit" => Setting::Errexit,
        "f" | "noglob" => Setting::Noglob,
        "a" | "allexport" => Setting::Allexport,
        "pipefail" => Setting::Pipefail,
        "nullglob" => Setting::Nullglob,
        "dotglob" => Setting::Dotglob,
        "globstar" => Setting::Globstar,
        "lastpipe" => Setting::Lastpipe,
        "nocaseglob" => Setting::Nocaseglob,
        "nocasematch" => Setting::Nocase,
        _ => return None,
    })
}

impl Tracer<'_> {
    fn switch(&mut self, name: &str, on: bool) {
        if let Some(setting) = setting(name) {
            self.shell().options[setting as usize] = on.into();
        }
    }

    /// Applies leading options as `set` and `sh` take them. Returns their letters and the rest.
    pub fn shell_options<'f>(&mut self, mut arguments: &'f [Field]) -> (String, &'f [Field]) {
        let mut letters = String::new();
        while let Some((first, rest)) = arguments.split_first() {
            if !first.value.texts().all(|text| text.starts_with(['-', '+'])) {
                break;
            }
            arguments = rest;
            let on = first.text().starts_with('-');
            match first.text() {
                "--" | "-" => return (letters + "-", rest),
                "--login" => letters.push('l'),
                "--rcfile" | "--init-file" => arguments = rest.get(1..).unwrap_or_default(),
                "" => self.shell().options = [Truth::Maybe; Setting::COUNT],
                long if long.starts_with("--") => {}
                short => {
                    for letter in short[1..].chars() {
                        letters.extend(on.then_some(letter));
                        match arguments.split_first() {
                            Some((name, rest)) if matches!(letter, 'o' | 'O') => {
                                self.switch(name.text(), on);
                                arguments = rest;
                            }
                            _ => self.switch(letter.encode_utf8(&mut [0; 4]), on),
                        }
                    }
                }
            }
        }
        (letters, arguments)
    }

    pub(super) fn set_options(&mut self, arguments: &[Field]) -> Flow {
        if arguments.is_empty() {
            return self.print_environment();
        }
        let (letters, rest) = self.shell_options(arguments);
        if letters.contains('-') || !rest.is_empty() {
            self.shell().arguments = rest.into();
        }
        self.outcome(true)
    }

    pub(super) fn shopt(&mut self, arguments: &[Field]) -> Flow {
        let options = Options::leading(arguments, "");
        if let ([name], true) = (&options.operands[..], options.has("q") && !options.has("s u")) {
            return self
                .outcome(setting(name.text()).map_or(Truth::Maybe, |setting| self.state.option(setting)));
        }
        if !options.has("s u") {
            // What is printed here is run later to put the settings back, and that goes unseen.
            for setting in
                options.operands.iter().filter(|_| options.has("p")).filter_map(|name| setting(name.text()))
            {
                self.shell().options[setting as usize] = Truth::Maybe;
            }
            return self.opaque();
        }
        options.operands.iter().for_each(|name| self.switch(name.text(), options.has("s")));
        self.outcome(true)
    }

    pub(super) fn shift(&mut self, arguments: &[Field]) -> Flow {
        let old = self.state.arguments.clone();
        self.spend(old.len() / 16);
        let (new, done) = match (
            arguments.first().map_or(Some(1), |count| count.known()?.parse().ok()),
            fields::length(&old),
        ) {
            (Some(count), Some(length)) if count > length => return self.outcome(false),
            (Some(count), length) => (fields::skip(&old, count), length.map(|_| true)),
            (None, _) => (old.iter().map(|field| field.clone().at_least(Count::Optional)).collect(), None),
        };
        self.shell().arguments = new.into();
        self.outcome(done)
    }

    pub(super) fn getopts(&mut self, arguments: &[Field]) -> Flow {
        let [letters, name, given @ ..] = arguments else { return self.outcome(false) };
        let words = if given.is_empty() { self.state.arguments.to_vec() } else { given.to_vec() };
        let found = letters.known().and_then(|letters| self.next_option(letters, &words));
        let Some((letter, argument)) = found else {
            let tails = fields::any(&words)
                .flat_map(|word| [word, word.get(2..).filter(|_| word.starts_with('-')).unwrap_or(word)]);
            self.set("OPTARG", tails.union(&Value::unset()));
            self.set("OPTIND", Value::unknown());
            self.set_named(&name.value, &Value::unknown());
            return self.outcome(Truth::Maybe);
        };
        self.set("OPTARG", argument);
        self.set_named(&name.value, &letter.unwrap_or('?').to_string().into());
        self.outcome(letter.is_some())
    }

    /// The next option's letter, if one is left, and its argument. `None` if that cannot be told.
    fn next_option(&mut self, letters: &str, words: &[Field]) -> Option<(Option<char>, Value)> {
        let index: usize = self.value("OPTIND").known()?.parse().ok()?;
        let word = fields::nth(words, index.checked_sub(1)?);
        if word.texts().all(|word| !word.starts_with('-') && !word.starts_with(GAPS))
            || word.known() == Some("-")
        {
            return Some((None, Value::unset()));
        }
        let word = word.known().filter(|_| fields::length(words).is_some())?;
        let cluster = self.state.variable(CLUSTER).map_or(Value::unset(), |cluster| cluster.data.scalar());
        let at = if cluster.single()? == UNSET { 1 } else { cluster.known()?.parse().ok()? };
        let letter = word.get(at..)?.chars().next().filter(|_| word != "--");
        let rest = &word[at + letter.map_or(1, char::len_utf8)..];
        let spec = letter
            .filter(|&letter| letter != ':')
            .and_then(|letter| letters.split_once(letter))
            .map(|(_, after)| after);
        let quiet = letters.starts_with(':');
        let complaint = |sign| {
            (
                letter.map(|_| sign),
                letter.filter(|_| quiet).map_or(Value::unset(), |letter| letter.to_string().into()),
            )
        };
        let (found, used) = match spec.map(|after| after.starts_with(':')) {
            Some(true) if !rest.is_empty() => ((letter, rest.into()), 1),
            Some(true) if index < words.len() => ((letter, words[index].value.clone()), 2),
            Some(true) => (complaint(if quiet { ':' } else { '?' }), 1),
            Some(false) => ((letter, Value::unset()), usize::from(rest.is_empty())),
            None => (complaint('?'), usize::from(rest.is_empty())),
        };
        self.set("OPTIND", (index + used).to_string().into());
        self.export(
            CLUSTER,
            if used == 0 { (word.len() - rest.len()).to_string().into() } else { Value::unset() },
        );
        Some(found)
    }

    pub(super) fn trap(&mut self, arguments: &[Field]) -> Flow {
        let arguments = if arguments.first().is_some_and(|first| first.text() == "--") {
            &arguments[1..]
        } else {
            arguments
        };
        let Some((code, signals)) = arguments.split_first() else { return self.opaque() };
        let clears = signals.is_empty() || matches!(code.known(), Some("" | "-"));
        let placed = self.placed_trap(&code.value);
        for signal in if signals.is_empty() { arguments } else { signals } {
            let is_exit = signal.value.test(|name| {
                (!has_gap(name)).then(|| name == "0" || name.eq_ignore_ascii_case("exit")).into()
            });
            let traps = &mut self.shell().traps;
            match (is_exit, clears) {
                (Truth::Yes, _) => traps[0] = (!clears).then(|| placed.clone()),
                (_, true) => {}
                // Any of these may have fired before it was replaced.
                _ => traps[1] = Some(traps[1].as_ref().map_or(placed.clone(), |old| old.union(&placed))),
            }
        }
        self.outcome(true)
    }
}
