//! sed's `s`, `y`, `d`, `p` and `q`, with addresses and blocks.

use super::posix_regex::{Dialect, PosixRegex};
use super::{Cursor, Model, Options, work_limit};

enum Address {
    Line(usize),
    Last,
    Match(PosixRegex),
}

enum Action {
    Substitute {
        regex: PosixRegex,
        with: String,
        first: usize,
        all: bool,
        print: bool,
    },
    Transliterate(Vec<(char, char)>),
    Delete,
    Print,
    Quit,
    /// The commands up to this index.
    Block(usize),
}

struct Command {
    from: Option<Address>,
    to: Option<Address>,
    negated: bool,
    action: Action,
}

pub fn model(options: &Options, script: &str) -> Option<Model> {
    options.only("n e f E r u quiet silent expression file regexp-extended")?;
    let dialect = Dialect { extended: options.has("E r regexp-extended"), nocase: false, escapes: true };
    let (commands, quiet) = (parse(script, dialect)?, options.has("n quiet silent"));
    let is_linewise = commands
        .iter()
        .all(|command| command.to.is_none() && matches!(command.from, None | Some(Address::Match(_))));
    Model::new(is_linewise, move |input| run(&commands, quiet, input))
}

/// A Perl program that is one plain substitution, as a script for `sed -E`.
pub fn from_perl(program: &str) -> Option<String> {
    let mut cursor = Cursor::new(program.trim().trim_end_matches(';').strip_prefix('s')?);
    let delimiter = cursor.next().filter(|delimiter| "/|#,!:".contains(*delimiter))?;
    let (from, with) = (cursor.delimited(delimiter)?, cursor.delimited(delimiter)?);
    let with =
        (1..10).fold(with.replace('&', "\\&"), |with, n| with.replace(&format!("${n}"), &format!("\\{n}")));
    let interpolates = with.contains(['$', '@']) || from.trim_end_matches('$').contains(['$', '@']);
    let is_plain =
        !interpolates && !from.contains("\\<") && cursor.rest.chars().all(|flag| "gi".contains(flag));
    is_plain
        .then(|| ["s", &from.replace("\\d", "[0-9]"), &with, cursor.rest].join(&delimiter.to_string()))
        .filter(|_| !(from.contains("\\d") && from.contains('[')))
}

fn parse(script: &str, dialect: Dialect) -> Option<Vec<Command>> {
    let (mut cursor, mut commands, mut open) =
        (Cursor::new(script), Vec::<Command>::new(), Vec::<usize>::new());
    loop {
        cursor.step()?;
        cursor.skip(&[' ', '\t', '\n', ';']);
        if cursor.rest.is_empty() {
            return open.is_empty().then_some(commands);
        } else if cursor.eat("#") {
            cursor.take_while(|c| c != '\n');
        } else if cursor.eat("}") {
            commands[open.pop()?].action = Action::Block(commands.len());
        } else {
            let from = address(&mut cursor, dialect)?;
            let to = if cursor.eat(",") { Some(address(&mut cursor, dialect)??) } else { None };
            let negated = cursor.eat("!");
            cursor.skip(&[' ']);
            let action = action(&mut cursor, dialect)?;
            match action {
                Action::Block(_) => open.push(commands.len()),
                _ if [";", "\n", "}"].iter().any(|end| cursor.sees(end)) || cursor.rest.is_empty() => {}
                _ => return None,
            }
            commands.push(Command { from, to, negated, action });
        }
    }
}

/// The inner `None` is a command with no address.
fn address(cursor: &mut Cursor, dialect: Dialect) -> Option<Option<Address>> {
    if cursor.eat("$") {
        return Some(Some(Address::Last));
    }
    if cursor.sees("/") || cursor.eat("\\") {
        let delimiter = cursor.next()?;
        let pattern = cursor.delimited(delimiter)?;
        let dialect = Dialect { nocase: cursor.eat("I"), ..dialect };
        return Some(Some(Address::Match(regex(&pattern, delimiter, dialect)?)));
    }
    match cursor.take_while(|c| c.is_ascii_digit()) {
        "" => Some(None),
        digits => Some(Some(Address::Line(digits.parse().ok().filter(|&line| line > 0)?))),
    }
}

fn regex(pattern: &str, delimiter: char, dialect: Dialect) -> Option<PosixRegex> {
    // An empty one stands for the last one used, and seds differ on a delimiter that is an operator too.
    let is_unclear = pattern.is_empty() || ("|+?".contains(delimiter) && pattern.contains(delimiter));
    PosixRegex::new(pattern, dialect).filter(|_| !is_unclear)
}

fn action(cursor: &mut Cursor, dialect: Dialect) -> Option<Action> {
    Some(match cursor.next()? {
        'd' => Action::Delete,
        'p' => Action::Print,
        'q' => Action::Quit,
        '{' => Action::Block(0),
        letter @ ('s' | 'y') => {
            let delimiter = cursor.next()?;
            let (from, with) = (cursor.delimited(delimiter)?, cursor.delimited(delimiter)?);
            if letter == 'y' {
                let pairs = from.chars().zip(with.chars()).collect();
                return (!from.contains('\\') && !with.contains('\\'))
                    .then_some(Action::Transliterate(pairs));
            }
            let flags = cursor.take_while(|c| c.is_ascii_digit() || "gpIi".contains(c));
            Action::Substitute {
                regex: regex(&from, delimiter, Dialect { nocase: flags.contains(['I', 'i']), ..dialect })?,
                with,
                first: flags.trim_matches(char::is_alphabetic).parse().unwrap_or(1),
                all: flags.contains('g'),
                print: flags.contains('p'),
            }
        }
        _ => return None,
    })
}

fn run(commands: &[Command], quiet: bool, input: &str) -> Option<String> {
    let lines: Vec<&str> = input.split_terminator('\n').collect();
    let (mut out, mut in_range) = (String::new(), vec![false; commands.len()]);
    let mut work_left = work_limit(input);
    for (line, number) in lines.iter().zip(1..) {
        let (mut space, mut at, mut printed, mut quit) = (line.to_string(), 0, !quiet, false);
        let printed_before = out.len();
        while let Some(command) = commands.get(at).filter(|_| !quit) {
            work_left = work_left.checked_sub(1 + space.len())?;
            let selected = command.selects(&mut in_range[at], &space, number, lines.len()) != command.negated;
            at += 1;
            match &command.action {
                Action::Block(end) if !selected => at = *end,
                Action::Block(_) => {}
                _ if !selected => {}
                Action::Delete => (printed, at) = (false, commands.len()),
                Action::Print => out.extend([&space, "\n"]),
                Action::Quit => quit = true,
                Action::Transliterate(pairs) => {
                    let map = |c| pairs.iter().find(|pair| pair.0 == c).map_or(c, |pair| pair.1);
                    space = space.chars().map(map).collect();
                }
                Action::Substitute { regex, with, first, all, print } => {
                    let replaced;
                    (space, replaced) =
                        regex.replace(&space, with, |n| n == *first || (*all && n > *first))?;
                    out.extend([&space, "\n"].into_iter().filter(|_| replaced && *print));
                }
            }
        }
        out.extend([&space, "\n"].into_iter().filter(|_| printed));
        if number == lines.len() && !input.ends_with('\n') && out.len() > printed_before {
            out.pop();
        }
        if quit {
            break;
        }
    }
    Some(out)
}

impl Command {
    fn selects(&self, in_range: &mut bool, text: &str, line: usize, last: usize) -> bool {
        let is_at = |address: &Address| match address {
            Address::Line(number) => line == *number,
            Address::Last => line == last,
            Address::Match(regex) => regex.is_match(text),
        };
        let selected = *in_range || self.from.as_ref().is_none_or(is_at);
        *in_range = match &self.to {
            Some(Address::Line(end)) => selected && line < *end,
            Some(end) => selected && !(*in_range && is_at(end)),
            None => false,
        };
        selected
    }
}
