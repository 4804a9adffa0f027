//! Reads a Python file's imports and string literals, without being misled by comments or docstrings.

use super::literals::{Literals, Statements};

pub struct Import {
    pub line: u32,
    /// The number of leading dots.
    pub level: usize,
    pub module: String,
    /// What follows `from … import`. Any of them may be a module too.
    pub names: Vec<String>,
    /// The module's name is computed, and `module` is the package that is known of it.
    pub computed: bool,
}

#[derive(Default)]
pub struct Module {
    pub imports: Vec<Import>,
    pub literals: Vec<Literals>,
    pub changes_path: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Token<'a> {
    Name(&'a str),
    Text(&'a str),
    Sign(char),
}

pub fn scan(text: &str) -> Module {
    let (mut module, mut statements) = (Module::default(), Statements::default());
    let (mut rest, mut line, mut first_line, mut depth, mut tokens) = (text, 1, 1, 0_usize, Vec::new());
    while let Some(c) = rest.chars().next() {
        if tokens.is_empty() {
            first_line = line;
        }
        let mut length = c.len_utf8();
        match c {
            '#' => length = rest.find('\n').unwrap_or(rest.len()),
            '\\' if rest[1..].starts_with('\n') => length = 2,
            '"' | '\'' => {
                let inside;
                (inside, length) = string(rest);
                tokens.push(Token::Text(inside));
            }
            '\n' | ';' if depth == 0 => {
                module.statement(first_line, &std::mem::take(&mut tokens), &mut statements)
            }
            _ if c.is_alphanumeric() || c == '_' => {
                length = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
                // The letters before a quote are the string's prefix.
                if length > 2 || !rest[length..].starts_with(['"', '\'']) {
                    tokens.push(Token::Name(&rest[..length]));
                }
            }
            _ if c.is_whitespace() => {}
            _ => {
                depth =
                    (depth + usize::from("([{".contains(c))).saturating_sub(usize::from(")]}".contains(c)));
                tokens.push(Token::Sign(c));
            }
        }
        line += rest[..length].matches('\n').count() as u32;
        rest = &rest[length..];
    }
    module.statement(first_line, &tokens, &mut statements);
    module.literals = statements.finish();
    module
}

/// The inside of the string that `rest` starts with, and its whole length.
fn string(rest: &str) -> (&str, usize) {
    let quote = if rest.starts_with("'''") || rest.starts_with("\"\"\"") { &rest[..3] } else { &rest[..1] };
    let (bytes, mut at) = (rest.as_bytes(), quote.len());
    while at < bytes.len() {
        match bytes[at] {
            b'\\' => at += 1,
            b'\n' if quote.len() == 1 => return (&rest[1..at], at),
            _ if bytes[at..].starts_with(quote.as_bytes()) => {
                return (&rest[quote.len()..at], at + quote.len());
            }
            _ => {}
        }
        at += 1;
    }
    (&rest[quote.len()..], rest.len())
}

impl Module {
    fn statement<'t>(&mut self, line: u32, tokens: &[Token<'t>], statements: &mut Statements<'t>) {
        use Token::{Name, Sign, Text};
        if let Some(at) = tokens.iter().position(|token| *token == Name("import")) {
            return self.import(line, &tokens[..at], &tokens[at + 1..]);
        }
        for (at, token) in tokens.iter().enumerate() {
            match (token, &tokens[at + 1..]) {
                (Name("sys"), [Sign('.'), Name("path"), ..]) | (Name("addsitedir"), _) => {
                    self.changes_path = true
                }
                (Name("import_module" | "__import__" | "run_module"), [Sign('('), argument @ ..]) => {
                    let (name, computed) = match argument {
                        [Text(name), Sign(')' | ','), ..] if !name.contains('{') => (*name, false),
                        [Text(start), ..] => {
                            let start = start.split(['{', '%']).next().unwrap_or_default();
                            (start.rsplit_once('.').map_or("", |(package, _)| package), true)
                        }
                        _ => ("", true),
                    };
                    let module = name.trim_start_matches('.');
                    let level = name.len() - module.len();
                    self.imports.push(Import {
                        line,
                        level,
                        module: module.into(),
                        names: Vec::new(),
                        computed,
                    });
                }
                _ => {}
            }
        }
        let texts = tokens.iter().filter_map(|token| if let Text(text) = token { Some(*text) } else { None });
        let about_paths = tokens.iter().any(|token| {
            let names = ["join", "Path", "joinpath", "copytree"];
            matches!(token, Name(name) if names.contains(name) || name.ends_with("Loader"))
                || *token == Sign('/')
        });
        if !matches!(tokens, [Text(_)] | [Name("print"), Sign('('), Text(_), Sign(')')]) {
            let names =
                tokens.iter().filter_map(|token| if let Name(name) = token { Some(*name) } else { None });
            let assigned = match tokens {
                [Name(name), Sign('=' | ':'), ..] | [Name("for"), Name(name), Name("in"), ..] => Some(*name),
                _ => None,
            };
            statements.push(line, texts.collect(), names.collect(), assigned).about_paths |= about_paths;
        }
    }

    fn import(&mut self, line: u32, before: &[Token], after: &[Token]) {
        let dotted = |tokens: &[Token]| -> String {
            let parts = tokens.iter().take_while(|token| **token != Token::Name("as"));
            let parts = parts.map(|token| match token {
                Token::Name(name) => name,
                Token::Sign('.') => ".",
                Token::Sign('*') => "*",
                _ => "",
            });
            parts.collect()
        };
        let names =
            after.split(|token| *token == Token::Sign(',')).map(dotted).filter(|name| !name.is_empty());
        match before.iter().rposition(|token| *token == Token::Name("from")) {
            Some(from) => {
                let source = dotted(&before[from + 1..]);
                let module = source.trim_start_matches('.');
                let level = source.len() - module.len();
                self.imports.push(Import {
                    line,
                    level,
                    module: module.into(),
                    names: names.collect(),
                    computed: false,
                });
            }
            None => self.imports.extend(names.map(|module| Import {
                line,
                level: 0,
                module,
                names: Vec::new(),
                computed: false,
            })),
        }
    }
}
