//! Tells a command's options from its operands, in the manner of `getopt_long`.

use smol_str::SmolStr;

use crate::shell::fields::Field;

#[derive(Default)]
pub struct Options {
    /// Each option's name without its dashes, and its value.
    pub given: Vec<(SmolStr, Option<Field>)>,
    pub operands: Vec<Field>,
    /// A long option was not known, so what follows it may be its value and no operand.
    pub unsure: bool,
}

fn listed(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

impl Options {
    /// Options may stand anywhere. `valued` lists those that take a value, with spaces between.
    pub fn parse(arguments: &[Field], valued: &str) -> Self {
        Self::new(arguments, valued, false)
    }

    /// Options end at the first operand.
    pub fn leading(arguments: &[Field], valued: &str) -> Self {
        Self::new(arguments, valued, true)
    }

    fn new(arguments: &[Field], valued: &str, stop_at_operand: bool) -> Self {
        let mut options = Self::default();
        let mut rest = arguments.iter();
        while let Some(argument) = rest.next() {
            if argument.text() == "--" {
                break;
            }
            let is_option = |text: &str| text.len() > 1 && text.starts_with('-');
            if !argument.value.texts().all(is_option) {
                options.operands.push(argument.clone());
                if stop_at_operand { break } else { continue }
            }
            let mut next = None;
            for text in argument.value.texts() {
                let attached = |text: &str| Some(Field { value: text.into(), count: argument.count });
                let mut following = || next.get_or_insert_with(|| rest.next().cloned()).clone();
                if let Some(long) = text.strip_prefix("--") {
                    let (name, value) = match long.split_once('=') {
                        Some((name, value)) => (name, attached(value)),
                        None => (long, listed(valued, long).then(&mut following).flatten()),
                    };
                    options.unsure |= value.is_none();
                    options.given.push((name.into(), value));
                    continue;
                }
                for (at, letter) in text.char_indices().skip(1) {
                    let (name, after) = text[at..].split_at(letter.len_utf8());
                    if listed(valued, name) {
                        options.given.push((
                            name.into(),
                            if after.is_empty() { following() } else { attached(after) },
                        ));
                        break;
                    }
                    options.given.push((name.into(), None));
                }
            }
        }
        options.operands.extend(rest.cloned());
        options
    }

    /// Whether any of `names` was given.
    pub fn has(&self, names: &str) -> bool {
        self.given.iter().any(|(name, _)| listed(names, name))
    }

    /// `None` if any option but `names` was given.
    pub fn only(&self, names: &str) -> Option<()> {
        self.given.iter().all(|(name, _)| listed(names, name)).then_some(())
    }

    pub fn values(&self, names: &str) -> impl Iterator<Item = &Field> {
        self.given.iter().filter(move |(name, _)| listed(names, name)).filter_map(|(_, value)| value.as_ref())
    }

    pub fn value(&self, names: &str) -> Option<&Field> {
        self.given.iter().rev().find(|(name, _)| listed(names, name))?.1.as_ref()
    }

    /// The values of all options but `names`.
    pub fn other_values(&self, names: &str) -> impl Iterator<Item = &Field> {
        self.given
            .iter()
            .filter(move |(name, _)| !listed(names, name))
            .filter_map(|(_, value)| value.as_ref())
    }
}
