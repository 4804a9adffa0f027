//! Scripts, lists, pipelines and simple commands.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use super::cursor::{Parsed, Parser, is_metacharacter};
use super::words::Mode;
use super::{
    AndOrOperator, Assign, Assigned, Command, Directive, Kind, List, Part, Pipeline, Script, Statement, Word,
    bare, name_length,
};

/// Parses a script whose first line has the number `first_line`.
pub fn parse(text: &str, first_line: u32) -> Script {
    script(&mut Parser::new(text, first_line, 0))
}

/// Where a script's here-documents, with their last lines, and its quoted strings are.
pub fn literals(text: &str) -> Vec<Range<usize>> {
    let mut parser = Parser::new(text, 1, 0);
    parser.literals = Some(Vec::new());
    script(&mut parser);
    parser.literals.unwrap_or_default()
}

fn script(parser: &mut Parser) -> Script {
    let (mut body, mut salvage, mut fault, mut fault_at) = (Vec::new(), Vec::new(), None, None);
    // Each fault starts the parser again one command further on, which must not make the whole quadratic.
    let mut budget = parser.text.len() * 4 + (1 << 16);
    loop {
        let lead = parser.blank_lines();
        let start = parser.at;
        if lead.is_ok() && parser.peek().is_none() {
            break;
        }
        parser.furthest = start;
        match lead.and_then(|()| parser.statement()) {
            Ok(statement) if fault.is_none() => body.push(statement),
            Ok(statement) => salvage.push(statement),
            Err(found) => {
                let too_deep = found.too_deep;
                fault_at.get_or_insert(start);
                fault.get_or_insert(found).too_deep |= too_deep;
                let Some(left) = budget.checked_sub(parser.furthest.max(parser.at) - start) else { break };
                budget = left;
                parser.documents.clear();
                parser.at = start;
                parser.skip_to_next_command();
            }
        }
    }
    let (fault_at, directives) = (fault_at.unwrap_or_default(), take(&mut parser.directives));
    Script { body: body.into(), fault, fault_at, salvage: salvage.into(), directives }
}

impl Parser<'_> {
    fn skip_to_next_command(&mut self) {
        let rest = self.rest().as_bytes();
        self.at += memchr::memchr2(b';', b'\n', rest).map_or(rest.len(), |end| end + 1);
        self.blanks();
        _ = ["then", "do", "else"].into_iter().any(|keyword| self.eat_keyword(keyword));
    }

    /// Statements up to a closing keyword or bracket, which is left in place.
    pub fn list(&mut self) -> Parsed<List> {
        let mut list: Vec<Statement> = Vec::new();
        loop {
            self.blank_lines()?;
            let closer =
                matches!(self.keyword(), "then" | "elif" | "else" | "fi" | "do" | "done" | "esac" | "}");
            if closer || matches!(self.peek(), None | Some(b')' | b';')) {
                break;
            }
            list.push(self.statement()?);
        }
        // An input declared at the end of a block belongs to that block, not to what follows it.
        if let Some(last) = list.last_mut().filter(|_| !self.directives.is_empty()) {
            let inputs = self.directives.drain(..).filter(|(_, found)| matches!(found, Directive::Input(_)));
            last.directives = take(&mut last.directives).into_iter().chain(inputs).collect();
        }
        Ok(list.into())
    }

    /// A list that the grammar does not allow to be empty.
    pub fn block(&mut self) -> Parsed<List> {
        let list = self.list()?;
        if list.is_empty() && self.peek().is_some() { self.unexpected() } else { Ok(list) }
    }

    fn statement(&mut self) -> Parsed<Statement> {
        let mut directives = take(&mut self.directives);
        let first = self.pipeline()?;
        let mut rest = Vec::new();
        loop {
            let joint = match () {
                () if self.eat("&&") => AndOrOperator::And,
                () if self.eat("||") => AndOrOperator::Or,
                () => break,
            };
            self.blank_lines()?;
            rest.push((joint, self.pipeline()?));
        }
        let background = self.eat("&");
        let ends_arm = matches!(self.ahead(1), Some(b';' | b'&'));
        let separated = background || (!ends_arm && self.eat(";"));
        let closer = matches!(self.keyword(), "then" | "elif" | "else" | "fi" | "do" | "done" | "esac" | "}");
        if !separated && !closer && !matches!(self.peek(), None | Some(b'\n' | b')' | b';')) {
            return self.unexpected();
        }
        self.blanks();
        directives.append(&mut self.directives);
        Ok(Statement { first, rest: rest.into(), background, directives: directives.into() })
    }

    fn pipeline(&mut self) -> Parsed<Pipeline> {
        let (mut negated, mut prefixed, mut timed) = (false, false, None);
        loop {
            if self.eat_keyword("!") {
                (negated, timed) = (!negated, None);
            } else if self.keyword() == "time" && !self.has_own_options() {
                timed.get_or_insert(self.offset(self.at));
                self.eat("time");
                self.blanks();
                self.eat_keyword("-p");
            } else {
                break;
            }
            prefixed = true;
            self.blanks();
        }
        if prefixed && matches!(self.peek(), None | Some(b'\n' | b';')) {
            return Ok(Pipeline { negated, commands: Box::default() });
        }
        let mut commands = Vec::with_capacity(1);
        commands.push(self.command()?);
        // Only to bash is `time` a keyword. To other shells it is the start of the first command.
        commands[0].span.start = timed.unwrap_or(commands[0].span.start);
        while self.ahead(1) != Some(b'|') && (self.eat("|&") || self.eat("|")) {
            self.blank_lines()?;
            commands.push(self.command()?);
        }
        Ok(Pipeline { negated, commands: commands.into() })
    }

    /// `time -f …` is the program and not the keyword.
    fn has_own_options(&self) -> bool {
        let after = self.rest()["time".len()..].trim_start_matches([' ', '\t']);
        after.starts_with('-') && !after.starts_with("-p")
    }

    pub fn command(&mut self) -> Parsed<Command> {
        let (line, start) = (self.line(), self.at);
        let Some(kind) = self.compound()? else { return self.simple(line) };
        if matches!(kind, Kind::Function { .. }) {
            return Ok(self.definition(line, start, kind));
        }
        let (mut redirects, mut end) = (Vec::new(), self.at);
        self.blanks();
        while self.redirect(&mut redirects)? {
            end = self.at;
            self.blanks();
        }
        Ok(Command { line, span: self.span(start..end), kind, redirects: redirects.into() })
    }

    /// A function ends with its body, which has taken the redirections.
    fn definition(&self, line: u32, start: usize, kind: Kind) -> Command {
        let mut span = self.span(start..start);
        if let Kind::Function { body, .. } = &kind {
            span.end = body.span.end;
        }
        Command { line, span, kind, redirects: Box::default() }
    }

    fn simple(&mut self, line: u32) -> Parsed<Command> {
        let (mut assigns, mut words, mut redirects) = (Vec::new(), Vec::<Word>::new(), Vec::new());
        let (mut declares, start) = (false, self.at);
        let mut end;
        loop {
            end = self.at;
            self.blanks();
            if self.redirect(&mut redirects)? {
                continue;
            }
            if !self.at_word() {
                break;
            }
            match if words.is_empty() || declares { self.assignment()? } else { None } {
                Some(assign) if words.is_empty() => assigns.push(assign),
                Some(assign) => words.push(Word::from_buf([Part::Assign(Box::new(assign))])),
                None => words.push(self.word(Mode::Plain)?),
            }
            if let [name] = &words[..] {
                declares =
                    matches!(bare(name), Some("local" | "export" | "declare" | "typeset" | "readonly"));
            }
        }
        if let ([], [name], Some(b'(')) = (&assigns[..], &words[..], self.peek())
            && let Some(name) = bare(name)
        {
            let kind = self.function(name, false)?;
            return Ok(self.definition(line, start, kind));
        }
        if assigns.is_empty() && words.is_empty() && redirects.is_empty() {
            return self.unexpected();
        }
        let kind = Kind::Simple { assigns: assigns.into(), words: words.into() };
        Ok(Command { line, span: self.span(start..end), kind, redirects: redirects.into() })
    }

    /// What follows a function's name.
    pub fn function(&mut self, name: &str, after_keyword: bool) -> Parsed<Kind> {
        self.blanks();
        match self
            .rest()
            .strip_prefix('(')
            .and_then(|rest| rest.trim_start_matches([' ', '\t']).strip_prefix(')'))
        {
            Some(rest) => self.at = self.text.len() - rest.len(),
            None if after_keyword => {}
            None => return self.unexpected(),
        }
        self.blank_lines()?;
        // A compound body counts as the level of nesting. Any other, which only dash allows, is one too.
        let body = if matches!(self.keyword(), "{") { self.command()? } else { self.nested(Self::command)? };
        Ok(Kind::Function { name: name.into(), body: Arc::new(body) })
    }

    pub fn at_word(&self) -> bool {
        match self.peek() {
            Some(b'<' | b'>') => self.ahead(1) == Some(b'('),
            Some(byte) => !is_metacharacter(byte),
            None => false,
        }
    }

    fn assignment(&mut self) -> Parsed<Option<Assign>> {
        let start = self.at;
        let name = &self.rest()[..name_length(self.rest())];
        if name.is_empty() {
            return Ok(None);
        }
        self.at += name.len();
        let index = self.subscript()?;
        let append = self.eat("+=");
        if !append && !self.eat("=") {
            self.at = start;
            return Ok(None);
        }
        let line = self.line();
        let value = if self.eat("(") {
            self.nested(|parser| parser.elements(line))?
        } else {
            Assigned::Scalar(self.word(Mode::Plain)?)
        };
        Ok(Some(Assign { name: name.into(), index, append, value }))
    }

    /// `[…]`, if an `=` or `+=` follows it on the same line.
    fn subscript(&mut self) -> Parsed<Option<Word>> {
        if self.peek() != Some(b'[') {
            return Ok(None);
        }
        let line = self.rest();
        let line = line[..line.floor_char_boundary(1024)].lines().next().unwrap_or_default();
        let close = Parser::new(line, 0, 0).closing(0, b'[', b']');
        let Some(close) = close.filter(|&at| line[at..].starts_with("]=") || line[at..].starts_with("]+="))
        else {
            return Ok(None);
        };
        let index = self.word_in(&line[1..close], Mode::Whole)?;
        self.at += close + 1;
        Ok(Some(index))
    }

    fn elements(&mut self, line: u32) -> Parsed<Assigned> {
        let mut elements = Vec::new();
        loop {
            self.blank_lines()?;
            if !self.at_word() {
                self.expect(")", "(", line)?;
                return Ok(Assigned::Array(elements.into()));
            }
            let key = self.subscript()?;
            if key.is_some() && !self.eat("=") {
                self.eat("+=");
            }
            elements.push((key, self.word(Mode::Plain)?));
        }
    }
}
