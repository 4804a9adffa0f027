//! `$name` and `${…}` with its operators.

use super::cursor::{Parsed, Parser};
use super::words::Mode;
use super::{Index, Operator, Parameter, ReplaceMode, Word, name_length};

const SPECIAL: &[u8] = b"@*#?-$!";

impl<'a> Parser<'a> {
    /// What follows a dollar sign with no brace.
    pub fn short_parameter(&mut self) -> Option<Parameter> {
        let name = self.parameter_name(1);
        (!name.is_empty()).then(|| Parameter {
            name: name.into(),
            index: None,
            indirect: false,
            operator: None,
        })
    }

    fn parameter_name(&mut self, most_digits: usize) -> &'a str {
        let rest = self.rest();
        let length = match self.peek() {
            Some(b'0'..=b'9') => rest.bytes().take(most_digits).take_while(u8::is_ascii_digit).count(),
            Some(byte) if SPECIAL.contains(&byte) => 1,
            _ => name_length(rest),
        };
        self.at += length;
        &rest[..length]
    }

    pub fn braced_parameter(&mut self, quoted: bool) -> Parsed<Parameter> {
        let line = self.line();
        self.at += 1;
        let prefixes = self.ahead(1).is_some_and(|byte| {
            byte.is_ascii_alphanumeric()
                || byte == b'_'
                || (SPECIAL.contains(&byte) && self.ahead(2) == Some(b'}'))
        });
        let length = prefixes && self.eat("#");
        let indirect = prefixes && !length && self.eat("!");
        let name = self.parameter_name(usize::MAX);
        let index = match () {
            () if self.eat("[@]") => Some(Index::All { joined: false }),
            () if self.eat("[*]") => Some(Index::All { joined: true }),
            () if self.peek() == Some(b'[') => {
                let Some(close) = self.closing(self.at, b'[', b']') else { return self.unclosed("[", line) };
                let index = self.word_in(&self.text[self.at + 1..close], Mode::Whole)?;
                self.at = close + 1;
                Some(Index::At(Box::new(index)))
            }
            () => None,
        };
        let operator = match self.peek() {
            Some(b'}') if !name.is_empty() => length.then_some(Operator::Length),
            _ if name.is_empty() => Some(Operator::Other(self.inside(b'}', quoted)?)),
            _ => Some(self.operator(quoted)?),
        };
        if !self.eat("}") {
            return self.unclosed("${", line);
        }
        Ok(Parameter { name: name.into(), index, indirect, operator: operator.map(Box::new) })
    }

    fn inside(&mut self, stop: u8, quoted: bool) -> Parsed<Word> {
        self.word(Mode::Operand { stop, quoted })
    }

    fn operator(&mut self, quoted: bool) -> Parsed<Operator> {
        let colon = self.eat(":");
        let Some(sign) = self.peek() else { return Ok(Operator::Other(Word::new())) };
        let doubled = self.ahead(1) == Some(sign);
        Ok(match sign {
            b'-' | b'=' | b'?' | b'+' => {
                self.at += 1;
                Operator::Default { sign, colon, word: self.inside(b'}', quoted)? }
            }
            _ if colon => {
                let offset = self.inside(b':', false)?;
                let length = if self.eat(":") { Some(self.inside(b'}', false)?) } else { None };
                Operator::Slice { offset, length }
            }
            // A pattern keeps its meaning inside double quotes.
            b'#' | b'%' => {
                self.at += 1 + usize::from(doubled);
                Operator::Trim { suffix: sign == b'%', longest: doubled, pattern: self.inside(b'}', false)? }
            }
            b'/' => {
                self.at += 1;
                let reaches = [("/", ReplaceMode::All), ("#", ReplaceMode::Start), ("%", ReplaceMode::End)];
                let reach = reaches
                    .into_iter()
                    .find(|(token, _)| self.eat(token))
                    .map_or(ReplaceMode::First, |found| found.1);
                let slash = reach == ReplaceMode::All && self.eat("/");
                let mut pattern = self.inside(b'/', false)?;
                if slash {
                    pattern.insert(0, super::Part::Quoted("/".into()));
                }
                self.eat("/");
                Operator::Replace { reach, pattern, with: self.inside(b'}', false)? }
            }
            b'^' | b',' if self.ahead(1 + usize::from(doubled)) == Some(b'}') => {
                self.at += 1 + usize::from(doubled);
                Operator::Case { upper: sign == b'^', all: doubled }
            }
            b'@' if self.ahead(2) == Some(b'}')
                && self.ahead(1).is_some_and(|byte| byte.is_ascii_alphabetic()) =>
            {
                self.at += 2;
                Operator::Transform(self.text.as_bytes()[self.at - 1])
            }
            _ => Operator::Other(self.inside(b'}', quoted)?),
        })
    }
}
