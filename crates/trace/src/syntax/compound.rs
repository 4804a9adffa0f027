//! Compound commands: groups, branches, loops, `(( ))` and `[[ ]]`.

use super::cursor::{Parsed, Parser};
use super::words::Mode;
use super::{Arm, ArmEnd, Command, Condition, For, Kind, List, Part, Pipeline, Statement, While, Word, bare};

impl Parser<'_> {
    /// `None` if a simple command is next.
    pub fn compound(&mut self) -> Parsed<Option<Kind>> {
        let keyword = if self.peek() == Some(b'(') { "(" } else { self.keyword() };
        match keyword {
            "(" | "{" | "if" | "for" | "select" | "while" | "until" | "case" | "[[" | "coproc" => {}
            "function" => {
                self.eat(keyword);
                self.blanks();
                let name = self.word(Mode::Plain)?;
                let Some(name) = bare(&name) else { return self.unexpected() };
                return self.function(name, true).map(Some);
            }
            "then" | "elif" | "else" | "fi" | "do" | "done" | "esac" | "}" => return self.unexpected(),
            _ => return Ok(None),
        }
        let line = self.line();
        self.nested(|parser| {
            if let Some(expression) = parser.double_parentheses() {
                return Ok(Kind::Arithmetic(Box::new(parser.word_in(expression, Mode::Whole)?)));
            }
            parser.eat(keyword);
            parser.blanks();
            match keyword {
                "(" => parser.closed_by(")", "(", line).map(Kind::Subshell),
                "{" => parser.closed_by("}", "{", line).map(Kind::Group),
                "if" => parser.branches(line),
                "for" | "select" => parser.for_loop(keyword, line),
                "case" => parser.case(line),
                "coproc" => parser.coprocess(line),
                "[[" => {
                    let condition = parser.any()?;
                    parser.expect("]]", "[[", line)?;
                    Ok(Kind::Test(Box::new(condition)))
                }
                _ => {
                    let condition = parser.block()?;
                    let (until, body) = (keyword == "until", parser.loop_body(keyword, line)?);
                    Ok(Kind::While(Box::new(While { condition, until, body, step: List::default() })))
                }
            }
        })
        .map(Some)
    }

    fn closed_by(&mut self, closer: &str, opener: &str, line: u32) -> Parsed<List> {
        let list = self.block()?;
        self.expect(closer, opener, line)?;
        Ok(list)
    }

    fn branches(&mut self, line: u32) -> Parsed<Kind> {
        let mut arms = Vec::new();
        while arms.is_empty() || self.eat_keyword("elif") {
            arms.push((self.closed_by("then", "if", line)?, self.block()?));
        }
        let otherwise = if self.eat_keyword("else") { self.block()? } else { List::default() };
        self.expect("fi", "if", line)?;
        Ok(Kind::If { arms: arms.into(), otherwise })
    }

    fn for_loop(&mut self, keyword: &str, line: u32) -> Parsed<Kind> {
        if let Some(header) = self.double_parentheses() {
            let [first, condition, step] = header.split(';').collect::<Vec<_>>()[..] else {
                return self.fault("`for (( ))` takes three expressions");
            };
            let arithmetic = |text: &str| {
                let text = if text.trim().is_empty() { "1" } else { text };
                Ok(alone(line, Kind::Arithmetic(Box::new(self.word_in(text, Mode::Whole)?))))
            };
            let (first, condition, step) = (arithmetic(first)?, arithmetic(condition)?, arithmetic(step)?);
            self.blanks();
            self.eat(";");
            let body = self.loop_body(keyword, line)?;
            let repeat = While { condition: [condition].into(), until: false, body, step: [step].into() };
            return Ok(Kind::Group([first, alone(line, Kind::While(Box::new(repeat)))].into()));
        }
        let name = self.word(Mode::Plain)?;
        let Some(name) = bare(&name) else { return self.unexpected() };
        self.blank_lines()?;
        let mut words = None;
        if self.eat_keyword("in") {
            let words = words.insert(Vec::new());
            self.blanks();
            while self.at_word() {
                words.push(self.word(Mode::Plain)?);
                self.blanks();
            }
        }
        self.eat(";");
        let body = self.loop_body(keyword, line)?;
        let menu = keyword == "select";
        Ok(Kind::For(Box::new(For { name: name.into(), words: words.map(Into::into), body, menu })))
    }

    fn loop_body(&mut self, keyword: &str, line: u32) -> Parsed<List> {
        self.blank_lines()?;
        if self.eat_keyword("{") {
            return self.closed_by("}", "{", line);
        }
        self.expect("do", keyword, line)?;
        self.closed_by("done", keyword, line)
    }

    fn case(&mut self, line: u32) -> Parsed<Kind> {
        let subject = Box::new(self.operand(Mode::Plain)?);
        self.blank_lines()?;
        self.expect("in", "case", line)?;
        let mut arms = Vec::new();
        loop {
            self.blank_lines()?;
            if self.keyword() == "esac" || self.peek().is_none() {
                break;
            }
            let arm_line = self.line();
            self.eat("(");
            let mut patterns = Vec::new();
            while patterns.is_empty() || self.eat("|") {
                patterns.push(self.operand(Mode::Plain)?);
            }
            self.expect(")", "case", line)?;
            let body = self.list()?;
            let ends = [(";;&", ArmEnd::TestNext), (";;", ArmEnd::Stop), (";&", ArmEnd::FallThrough)];
            let end = ends.into_iter().find(|(token, _)| self.eat(token)).map(|(_, end)| end);
            arms.push(Arm {
                line: arm_line,
                patterns: patterns.into(),
                body,
                end: end.unwrap_or(ArmEnd::Stop),
            });
            if end.is_none() {
                break;
            }
        }
        self.expect("esac", "case", line)?;
        Ok(Kind::Case { subject, arms: arms.into() })
    }

    fn coprocess(&mut self, line: u32) -> Parsed<Kind> {
        let name = super::name_length(self.rest());
        if self.rest()[name..].trim_start_matches([' ', '\t']).starts_with(['{', '(']) {
            self.at += name;
            self.blanks();
        }
        let Command { kind, redirects, .. } = self.command()?;
        let mut statement = alone(line, kind);
        statement.first.commands[0].redirects = redirects;
        statement.background = true;
        Ok(Kind::Group([statement].into()))
    }

    /// A word that must be there, and the blanks around it.
    pub fn operand(&mut self, mode: Mode) -> Parsed<Word> {
        self.blanks();
        let start = self.at;
        let word = self.word(mode)?;
        if self.at == start {
            return self.unexpected();
        }
        self.blanks();
        Ok(word)
    }

    fn any(&mut self) -> Parsed<Condition> {
        let mut options = Vec::new();
        while options.is_empty() || self.eat("||") {
            let mut all = Vec::new();
            while all.is_empty() || self.eat("&&") {
                self.blank_lines()?;
                all.push(self.primary()?);
                self.blank_lines()?;
            }
            options.push(if all.len() == 1 { all.remove(0) } else { Condition::All(all) });
        }
        Ok(if options.len() == 1 { options.remove(0) } else { Condition::Any(options) })
    }

    fn primary(&mut self) -> Parsed<Condition> {
        self.blanks();
        if self.eat_keyword("!") {
            return Ok(Condition::Not(Box::new(self.nested(Self::primary)?)));
        }
        let line = self.line();
        if self.eat("(") {
            let inner = self.nested(Self::any)?;
            self.expect(")", "(", line)?;
            return Ok(inner);
        }
        if self.keyword() == "]]" {
            return self.unexpected();
        }
        let left = self.operand(Mode::Plain)?;
        let operator = match self.peek() {
            Some(b'<' | b'>') if !self.at_word() => &self.rest()[..1],
            _ => self.keyword(),
        };
        let comparisons = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-nt", "-ot", "-ef"];
        if matches!(operator, "=" | "==" | "!=" | "=~" | "<" | ">") || comparisons.contains(&operator) {
            self.eat(operator);
            let right = self.operand(if operator == "=~" { Mode::Regex } else { Mode::Plain })?;
            return Ok(Condition::Binary(left, operator.into(), right));
        }
        match &left[..] {
            [Part::Bare(flag)]
                if flag.len() == 2 && flag.starts_with('-') && operator != "]]" && self.at_word() =>
            {
                Ok(Condition::Unary(flag.clone(), self.operand(Mode::Plain)?))
            }
            _ => Ok(Condition::Unary("-n".into(), left)),
        }
    }
}

impl<'a> Parser<'a> {
    /// Takes `((…))` and returns its inside. `((a); b)` is two subshells, and is left alone.
    pub fn double_parentheses(&mut self) -> Option<&'a str> {
        if !self.rest().starts_with("((") {
            return None;
        }
        let close = self.closing(self.at + 1, b'(', b')').filter(|&at| self.text[at..].starts_with("))"))?;
        let inside = &self.text[self.at + 2..close];
        self.at = close + 2;
        Some(inside)
    }
}

fn alone(line: u32, kind: Kind) -> Statement {
    let commands = [Command { line, span: 0..0, kind, redirects: Box::default() }].into();
    let first = Pipeline { negated: false, commands };
    Statement { first, rest: Box::default(), background: false, directives: Box::default() }
}
