//! The parser's position in the text: blanks, comments, keywords, lines and the depth of nesting.

use std::cell::Cell;
use std::ops::Range;

use super::redirect::PendingDocument;
use super::{Directive, Fault, MAX_NESTING};

pub type Parsed<T> = Result<T, Fault>;

pub struct Parser<'a> {
    pub text: &'a str,
    pub at: usize,
    /// How far any look-ahead has gone, which is what a failed attempt has cost.
    pub furthest: usize,
    pub depth: usize,
    /// How many `$(` are open.
    pub substitutions: usize,
    pub documents: Vec<PendingDocument>,
    pub directives: Vec<(u32, Directive)>,
    /// An offset and its line, from which the next line number is counted.
    mark: Cell<(usize, u32)>,
    /// Where the here-documents and quoted strings are, if that is wanted.
    pub literals: Option<Vec<Range<usize>>>,
    /// The parser whose text this one's was taken from, and where each unbroken piece starts in the two.
    outer: Option<(&'a Parser<'a>, Pieces)>,
}

pub type Pieces = smallvec::SmallVec<[(usize, usize); 1]>;

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, first_line: u32, depth: usize) -> Self {
        let mark = Cell::new((0, first_line));
        Self {
            text,
            at: 0,
            furthest: 0,
            depth,
            substitutions: 0,
            documents: Vec::new(),
            directives: Vec::new(),
            mark,
            literals: None,
            outer: None,
        }
    }

    /// A parser for text that was taken from this one's, less some escapes or tabs.
    pub fn inner<'b>(&'b self, text: &'b str, first_line: u32, pieces: Pieces) -> Parser<'b> {
        Parser { outer: Some((self, pieces)), ..Parser::new(text, first_line, self.depth) }
    }

    /// Where `at` is in the whole script.
    pub fn offset(&self, at: usize) -> usize {
        let Some((outer, pieces)) = &self.outer else { return at };
        let (here, there) = pieces[pieces.partition_point(|piece| piece.0 <= at) - 1];
        outer.offset(there + at - here)
    }

    pub fn span(&self, range: Range<usize>) -> Range<usize> {
        self.offset(range.start)..self.offset(range.end)
    }

    /// Notes that all from `start` to here is a here-document or a quoted string.
    pub fn note_literal(&mut self, start: usize) {
        if let Some(literals) = &mut self.literals {
            literals.push(start..self.at);
        }
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    pub fn peek(&self) -> Option<u8> {
        self.ahead(0)
    }

    pub fn ahead(&self, by: usize) -> Option<u8> {
        self.text.as_bytes().get(self.at + by).copied()
    }

    pub fn next_char(&mut self) -> Option<char> {
        let c = self.rest().chars().next()?;
        self.at += c.len_utf8();
        Some(c)
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token);
        self.at += if found { token.len() } else { 0 };
        found
    }

    pub fn line(&self) -> u32 {
        let (offset, line) = self.mark.get();
        let breaks = |from, to| memchr::memchr_iter(b'\n', &self.text.as_bytes()[from..to]).count() as u32;
        let line = if self.at >= offset {
            line.saturating_add(breaks(offset, self.at))
        } else {
            line.saturating_sub(breaks(self.at, offset))
        };
        self.mark.set((self.at, line));
        line
    }

    pub fn fault<T>(&self, message: impl Into<String>) -> Parsed<T> {
        Err(Fault { line: self.line(), message: message.into(), too_deep: false })
    }

    pub fn unexpected<T>(&self) -> Parsed<T> {
        match self.rest().split_whitespace().next() {
            _ if self.peek() == Some(b'\n') => self.fault("the line ends too soon"),
            Some(token) => self.fault(format!("unexpected `{}`", token.chars().take(12).collect::<String>())),
            None => self.fault("the text ends too soon"),
        }
    }

    pub fn unclosed<T>(&self, opener: &str, line: u32) -> Parsed<T> {
        Err(Fault { line, message: format!("this `{opener}` is never closed"), too_deep: false })
    }

    /// Every recursion of the parser passes through here.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth >= MAX_NESTING {
            let message = format!("it nests deeper than the limit of {MAX_NESTING}");
            return Err(Fault { line: self.line(), message, too_deep: true });
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// Skips blanks, continued lines and a comment, but not the end of the line.
    pub fn blanks(&mut self) {
        loop {
            match self.peek() {
                Some(b' ' | b'\t') => self.at += 1,
                Some(b'\\') if self.ahead(1) == Some(b'\n') => self.at += 2,
                Some(b'#') => {
                    let comment = self.rest_of_line();
                    if let Some(directive) = Directive::from_comment(comment) {
                        self.directives.push((self.line(), directive));
                    }
                    self.at += comment.len();
                }
                _ => return,
            }
        }
    }

    pub fn rest_of_line(&self) -> &'a str {
        let rest = self.rest();
        &rest[..memchr::memchr(b'\n', rest.as_bytes()).unwrap_or(rest.len())]
    }

    /// Skips blanks and line ends, and with those the here-documents that are due.
    pub fn blank_lines(&mut self) -> Parsed<()> {
        self.blanks();
        while self.eat("\n") {
            self.read_documents()?;
            self.blanks();
        }
        Ok(())
    }

    /// The next word as it is spelt, if it is short enough to be a keyword.
    pub fn keyword(&self) -> &'a str {
        let rest = self.rest();
        let ends =
            |at: usize| is_metacharacter(rest.as_bytes()[at]) || rest.as_bytes()[at..].starts_with(b"\\\n");
        let length = (0..rest.len().min(9)).find(|&at| ends(at)).unwrap_or(rest.len());
        if length < 9 { &rest[..length] } else { "" }
    }

    pub fn eat_keyword(&mut self, keyword: &str) -> bool {
        self.keyword() == keyword && self.eat(keyword)
    }

    /// Takes the keyword or bracket that continues what `opener` began on `line`.
    pub fn expect(&mut self, token: &str, opener: &str, line: u32) -> Parsed<()> {
        if self.eat_keyword(token) || (token == ")" && self.eat(")")) {
            Ok(())
        } else if self.peek().is_none() {
            self.unclosed(opener, line)
        } else {
            self.unexpected()
        }
    }

    /// The offset of the bracket that closes the one at `from`, by counting alone.
    pub fn closing(&mut self, from: usize, open: u8, close: u8) -> Option<usize> {
        let bytes = self.text.as_bytes();
        let (mut at, mut depth, mut quote) = (from, 0_usize, None);
        while let Some(&byte) = bytes.get(at) {
            match (byte, quote) {
                (b'\\', None | Some(b'"')) => at += 1,
                (b'"' | b'\'', None) => quote = Some(byte),
                (_, Some(open_quote)) => quote = quote.filter(|_| byte != open_quote),
                _ if byte == open => depth += 1,
                _ if byte == close && depth <= 1 => break,
                _ if byte == close => depth -= 1,
                _ => {}
            }
            at += 1;
        }
        self.furthest = self.furthest.max(at);
        (at < bytes.len()).then_some(at)
    }
}

pub fn is_metacharacter(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'<' | b'>' | b'(' | b')')
}
