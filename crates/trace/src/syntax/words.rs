//! Words: quotes, substitutions, and the text between them.

use std::mem::take;

use super::cursor::{Parsed, Parser, Pieces, is_metacharacter};
use super::{Command, Escapes, Kind, Part, Pipeline, Statement, Word, unescape};

/// Where a word stands, which decides what ends it and which characters are special.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Plain,
    /// To the right of `=~`.
    Regex,
    /// Arithmetic or a subscript: all of the text.
    Whole,
    Double,
    /// The body of a here-document.
    Document,
    /// Inside `${…}`, up to `}` or `stop`. If `quoted`, single quotes are plain text.
    Operand {
        stop: u8,
        quoted: bool,
    },
}

impl Mode {
    fn quoted(self) -> bool {
        matches!(self, Self::Double | Self::Document | Self::Operand { quoted: true, .. })
    }
}

/// A word under construction. Neighbouring text of one kind becomes one part.
#[derive(Default)]
struct Builder {
    word: Word,
    text: String,
    quoted: bool,
}

impl Builder {
    fn text(&mut self, text: &str, quoted: bool) {
        if quoted != self.quoted {
            self.flush();
            self.quoted = quoted;
        }
        self.text.push_str(text);
    }

    fn part(&mut self, part: Part) {
        self.flush();
        self.word.push(part);
    }

    fn flush(&mut self) {
        if !self.text.is_empty() {
            let text = self.text.as_str().into();
            self.word.push(if self.quoted { Part::Quoted(text) } else { Part::Bare(text) });
            self.text.clear();
        }
    }
}

impl Parser<'_> {
    /// Parses `text`, which was cut out of the script near the current place, as one word.
    pub fn word_in(&self, text: &str, mode: Mode) -> Parsed<Word> {
        let start = text.as_ptr().addr().saturating_sub(self.text.as_ptr().addr());
        self.inner(text, self.line(), [(0, start)].into()).nested(|inner| inner.word(mode))
    }

    pub fn word(&mut self, mode: Mode) -> Parsed<Word> {
        let plain = self.ordinary_run();
        if mode == Mode::Plain
            && !plain.is_empty()
            && matches!(self.ahead(plain.len()), Some(b' ' | b'\n' | b';'))
        {
            self.at += plain.len();
            return Ok(Word::from_buf([Part::Bare(plain.into())]));
        }
        let mut out = Builder::default();
        // Open brackets of an extended glob or a regular expression, or braces in an operand.
        let mut open = 0_usize;
        let line = self.line();
        while let Some(byte) = self.peek() {
            match (byte, mode) {
                (b'"', Mode::Double) => break,
                (b'}', Mode::Operand { .. }) => break,
                (_, Mode::Operand { stop, .. }) if byte == stop => break,
                (b'\\', _) => self.backslash(&mut out, mode),
                (b'\'', _) if !mode.quoted() => out.part(self.single_quotes()?),
                (b'"', _) if mode != Mode::Document => out.part(self.double_quotes()?),
                (b'`', _) => out.part(self.backquotes(mode)?),
                (b'$', _) => match self.dollar(mode.quoted())? {
                    Some(part) => out.part(part),
                    None => out.text("$", mode.quoted()),
                },
                (b'<' | b'>', Mode::Plain) if self.ahead(1) == Some(b'(') && open == 0 => {
                    self.at += 2;
                    out.part(Part::Process(self.substitution()?));
                }
                (_, Mode::Plain | Mode::Regex) if is_metacharacter(byte) => {
                    // `=(` is for `eval a=(b)`.
                    let extends = !out.quoted && out.text.ends_with(['?', '*', '+', '@', '!', '=']);
                    match byte {
                        b'(' if open > 0 || extends || mode == Mode::Regex => open += 1,
                        b')' if open > 0 => open -= 1,
                        b'|' if mode == Mode::Regex => {}
                        _ if open > 0 => {}
                        _ => break,
                    }
                    out.text(&self.rest()[..1], false);
                    self.at += 1;
                }
                _ => {
                    let run = self.ordinary_run();
                    let run = if run.is_empty() || matches!(mode, Mode::Operand { .. }) {
                        &self.rest()[..self.rest().ceil_char_boundary(1)]
                    } else {
                        run
                    };
                    out.text(run, mode.quoted());
                    self.at += run.len();
                }
            }
        }
        if open > 0 {
            return self.unclosed("(", line);
        }
        out.flush();
        out.word.shrink_to_fit();
        Ok(out.word)
    }

    fn backslash(&mut self, out: &mut Builder, mode: Mode) {
        self.at += 1;
        let Some(c) = self.next_char() else { return out.text("\\", true) };
        let escapes = match mode {
            Mode::Document => matches!(c, '$' | '`' | '\\'),
            Mode::Double => matches!(c, '$' | '`' | '\\' | '"'),
            Mode::Operand { quoted: true, .. } => matches!(c, '$' | '`' | '\\' | '"' | '}'),
            _ => true,
        };
        if c != '\n' {
            out.text(if escapes { "" } else { "\\" }, true);
            out.text(c.encode_utf8(&mut [0; 4]), true);
        }
    }

    fn single_quotes(&mut self) -> Parsed<Part> {
        let Some((inside, _)) = self.rest()[1..].split_once('\'') else {
            self.furthest = self.text.len();
            return self.unclosed("'", self.line());
        };
        self.at += inside.len() + 2;
        self.note_literal(self.at - inside.len() - 2);
        Ok(Part::Quoted(inside.into()))
    }

    fn double_quotes(&mut self) -> Parsed<Part> {
        let (line, start) = (self.line(), self.at);
        self.at += 1;
        let mut inside = self.word(Mode::Double)?;
        if !self.eat("\"") {
            return self.unclosed("\"", line);
        }
        self.note_literal(start);
        Ok(match &inside[..] {
            [] => Part::Quoted("".into()),
            [Part::Quoted(_)] => inside.remove(0),
            _ => Part::Double(inside.into_boxed_slice()),
        })
    }

    fn backquotes(&mut self, mode: Mode) -> Parsed<Part> {
        let line = self.line();
        self.at += 1;
        let (mut code, mut pieces) = (String::new(), Pieces::from([(0, self.at)]));
        let escaped = |byte| matches!(byte, b'$' | b'`' | b'\\') || (byte == b'"' && mode == Mode::Double);
        loop {
            match self.next_char() {
                None => return self.unclosed("`", line),
                Some('`') => break,
                Some('\\') if self.peek().is_some_and(escaped) => {
                    code.extend(self.next_char());
                    pieces.push((code.len(), self.at));
                }
                Some(c) => code.push(c),
            }
        }
        let mut inner = self.inner(&code, line, pieces);
        match inner.nested(Parser::list) {
            Ok(list) if inner.peek().is_none() => Ok(Part::Command(list.into())),
            Err(fault) if fault.too_deep => Err(fault),
            // Bash parses this only when it runs it, as it does for `eval`, and goes on after a fault.
            _ => Ok(Part::Command([evaluation(&code, line)].into())),
        }
    }

    /// The commands after `$(`, `<(` or `>(`, and the closing bracket.
    fn substitution(&mut self) -> Parsed<std::sync::Arc<[Statement]>> {
        let line = self.line();
        let outer = (take(&mut self.documents), take(&mut self.directives));
        self.substitutions += 1;
        let list = self.nested(Self::list);
        self.substitutions -= 1;
        self.documents.splice(..0, outer.0);
        self.directives.splice(..0, outer.1);
        let list = list?;
        self.expect(")", "$(", line)?;
        Ok(list.into())
    }

    /// `None` for a dollar sign that is only itself.
    fn dollar(&mut self, quoted: bool) -> Parsed<Option<Part>> {
        self.at += 1;
        let arithmetic =
            |parser: &Self, text| Ok(Part::Arithmetic(Box::new(parser.word_in(text, Mode::Whole)?)));
        let part = match self.peek() {
            Some(b'(') => match self.double_parentheses() {
                Some(expression) => arithmetic(self, expression)?,
                None => {
                    self.at += 1;
                    Part::Command(self.substitution()?)
                }
            },
            Some(b'[') => {
                let Some(close) = self.closing(self.at, b'[', b']') else {
                    return self.unclosed("$[", self.line());
                };
                let expression = &self.text[self.at + 1..close];
                self.at = close + 1;
                arithmetic(self, expression)?
            }
            Some(b'{') => Part::Parameter(Box::new(self.nested(|parser| parser.braced_parameter(quoted))?)),
            Some(b'"') if !quoted => self.double_quotes()?,
            Some(b'\'') if !quoted => self.ansi_quotes()?,
            _ => return Ok(self.short_parameter().map(|parameter| Part::Parameter(Box::new(parameter)))),
        };
        Ok(Some(part))
    }

    fn ansi_quotes(&mut self) -> Parsed<Part> {
        let line = self.line();
        self.at += 1;
        let start = self.at;
        loop {
            match self.next_char() {
                None => return self.unclosed("$'", line),
                Some('\'') => break,
                Some('\\') => _ = self.next_char(),
                Some(_) => {}
            }
        }
        // The string ends at a NUL, so `$'\0'` is empty.
        let text = unescape(&self.text[start..self.at - 1], Escapes::C, '\u{ffff}');
        Ok(Part::Quoted(text.split('\u{ffff}').next().unwrap_or_default().into()))
    }
}

impl<'a> Parser<'a> {
    /// The text from here that is special nowhere. It is cut short so that callers stay linear.
    fn ordinary_run(&self) -> &'a str {
        let rest = self.rest();
        let special =
            |byte: u8| is_metacharacter(byte) || matches!(byte, b'\\' | b'\'' | b'"' | b'`' | b'$' | b'}');
        &rest[..rest.floor_char_boundary(rest.bytes().take(128).take_while(|&byte| !special(byte)).count())]
    }
}

/// `eval CODE`
fn evaluation(code: &str, line: u32) -> Statement {
    let words = [Part::Bare("eval".into()), Part::Quoted(code.into())].map(|part| Word::from_buf([part]));
    let kind = Kind::Simple { assigns: [].into(), words: words.into() };
    let commands = [Command { line, span: 0..0, kind, redirects: [].into() }].into();
    Statement {
        first: Pipeline { negated: false, commands },
        rest: [].into(),
        background: false,
        directives: [].into(),
    }
}
