//! Runs an awk one-liner. Every value is text, and numbers are whole.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use super::awk_syntax::{DIALECT, Expression, Program, Statement, parse, unescaped};
use super::posix_regex::PosixRegex;
use super::{MAX_LENGTH, Model, Options, work_limit};
use crate::partial_text::has_gap;

/// awk's own variables that the model neither provides nor heeds.
const UNMODELLED: [&str; 9] =
    ["RS", "FILENAME", "ARGC", "IGNORECASE", "FPAT", "FIELDWIDTHS", "RSTART", "RLENGTH", "RT"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Jump {
    None,
    Next,
    Exit,
}

#[derive(Clone, Default)]
struct Machine {
    variables: HashMap<String, String>,
    /// The record, and then its fields.
    fields: Vec<String>,
    /// The last `FS` that was a regular expression.
    separator: Option<(String, Rc<PosixRegex>)>,
    out: String,
    work_left: Cell<usize>,
}

pub fn model(options: &Options, text: &str) -> Option<Model> {
    options.only("F v f")?;
    let program = parse(text).filter(|_| !has_gap(text))?;
    let mut machine = Machine { fields: vec![String::new()], ..Machine::default() };
    let separator = options.value("F").map_or(Some(" "), |given| given.known())?;
    let settings = options.values("v").map(|setting| setting.known()?.split_once('='));
    let defaults = [("FS", separator), ("OFS", " "), ("ORS", "\n"), ("NR", "0"), ("FNR", "0")];
    for setting in defaults.map(Some).into_iter().chain(settings) {
        machine.assign(&Expression::Variable(setting?.0.into()), unescaped(setting?.1)?)?;
    }
    Model::new(false, move |input| machine.clone().run(&program, input))
}

fn number(text: &str) -> Option<i64> {
    text.trim().parse().ok()
}

impl Machine {
    fn run(mut self, program: &Program, input: &str) -> Option<String> {
        self.work_left.set(work_limit(input));
        let mut jump = self.block(&program.begin)?;
        for (line, count) in input.split_terminator('\n').zip(1_usize..) {
            if jump == Jump::Exit {
                break;
            }
            self.variables.extend(["NR", "FNR"].map(|name| (name.into(), count.to_string())));
            self.set_record(line.into())?;
            jump = self.block(&program.each)?;
        }
        self.block(&program.end)?;
        Some(self.out)
    }

    fn set_record(&mut self, record: String) -> Option<()> {
        let separator = &self.variables["FS"];
        let fields: Vec<&str> = match separator.len() {
            _ if record.is_empty() => Vec::new(),
            0 => return None,
            _ if separator == " " => record.split([' ', '\t']).filter(|field| !field.is_empty()).collect(),
            1 => record.split(separator).collect(),
            _ => {
                if self.separator.as_ref().is_none_or(|(text, _)| text != separator) {
                    self.separator = Some((separator.clone(), PosixRegex::new(separator, DIALECT)?.into()));
                }
                let (mut fields, mut start) = (Vec::new(), 0);
                let found = self.separator.as_ref()?.1.matches(&record)?;
                for found in found.iter().map(|found| found.get_match()).filter(|found| !found.is_empty()) {
                    fields.push(&record[start..found.start()]);
                    start = found.end();
                }
                fields.into_iter().chain([&record[start..]]).collect()
            }
        };
        self.fields = [record.as_str()].into_iter().chain(fields).map(String::from).collect();
        Some(())
    }

    fn block(&mut self, statements: &[Statement]) -> Option<Jump> {
        for statement in statements {
            let jump = self.statement(statement).filter(|_| self.out.len() <= MAX_LENGTH)?;
            if jump != Jump::None {
                return Some(jump);
            }
        }
        Some(Jump::None)
    }

    fn statement(&mut self, statement: &Statement) -> Option<Jump> {
        match statement {
            Statement::Next => return Some(Jump::Next),
            Statement::Exit => return Some(Jump::Exit),
            Statement::Block(statements) => return self.block(statements),
            Statement::If(condition, then) if self.holds(condition)? => return self.statement(then),
            Statement::If(..) => {}
            Statement::Print(list) => {
                let texts = if list.is_empty() { self.fields[..1].to_vec() } else { self.values(list)? };
                self.out += &(texts.join(&self.variables["OFS"]) + &self.variables["ORS"]);
            }
            Statement::Printf(list) => {
                let values = self.values(list)?;
                let pieces: Vec<&str> = values.first()?.split("%s").collect();
                if pieces.len() != values.len() || pieces.iter().any(|piece| piece.contains('%')) {
                    return None;
                }
                let values = values[1..].iter().map(String::as_str).chain([""]);
                self.out.extend(pieces.into_iter().zip(values).flat_map(<[&str; 2]>::from));
            }
            Statement::Assign(targets, value) => {
                let value = self.value(value)?;
                targets.iter().try_for_each(|target| self.assign(target, value.clone()))?;
            }
            Statement::Substitute { regex, with, target, all } => {
                let with = self.value(with).filter(|with| !with.contains('\\'))?;
                if let (text, true) = regex.replace(&self.value(target)?, &with, |n| *all || n == 1)? {
                    self.assign(target, text)?;
                }
            }
        }
        Some(Jump::None)
    }

    fn assign(&mut self, target: &Expression, value: String) -> Option<()> {
        match target {
            Expression::Variable(name) if name == "NF" || UNMODELLED.contains(&name.as_str()) => return None,
            Expression::Variable(name) => _ = self.variables.insert(name.clone(), value),
            Expression::Field(index) => match self.index(index).filter(|&index| index < 256)? {
                0 => self.set_record(value)?,
                index => {
                    self.fields.resize(self.fields.len().max(index + 1), String::new());
                    self.fields[index] = value;
                    self.fields[0] = self.fields[1..].join(&self.variables["OFS"]);
                }
            },
            _ => return None,
        }
        Some(())
    }

    fn index(&self, index: &Expression) -> Option<usize> {
        self.value(index)?.parse().ok()
    }

    fn values(&self, list: &[Expression]) -> Option<Vec<String>> {
        list.iter().map(|expression| self.value(expression)).collect()
    }

    fn holds(&self, condition: &Expression) -> Option<bool> {
        let value = self.value(condition)?;
        Some(!value.is_empty() && value.trim().parse() != Ok(0.0))
    }

    fn value(&self, expression: &Expression) -> Option<String> {
        let truth = |holds: bool| u8::from(holds).to_string();
        let value = match expression {
            Expression::Text(text) => text.clone(),
            Expression::Number(number) => number.to_string(),
            Expression::Variable(name) if name == "NF" => (self.fields.len() - 1).to_string(),
            Expression::Variable(name) if UNMODELLED.contains(&name.as_str()) => return None,
            Expression::Variable(name) => self.variables.get(name).cloned().unwrap_or_default(),
            Expression::Field(index) => self.fields.get(self.index(index)?).cloned().unwrap_or_default(),
            Expression::Not(inner) => truth(!self.holds(inner)?),
            Expression::Match(text, regex) => truth(regex.is_match(&self.value(text)?)),
            Expression::Binary(left, "&&", right) => truth(self.holds(left)? && self.holds(right)?),
            Expression::Binary(left, "||", right) => truth(self.holds(left)? || self.holds(right)?),
            Expression::Binary(left, operator, right) => {
                let is_quoted = [left, right].iter().any(|side| matches!(***side, Expression::Text(_)));
                match (self.value(left)?, *operator, self.value(right)?) {
                    (a, "", b) => a + &b,
                    (a, "+", b) => number(&a)?.checked_add(number(&b)?)?.to_string(),
                    (a, "-", b) => number(&a)?.checked_sub(number(&b)?)?.to_string(),
                    (a, _, b) => truth(compare(&a, operator, &b, is_quoted)?),
                }
            }
            Expression::Call(name, arguments) => match (name.as_str(), &self.values(arguments)?[..]) {
                (_, [text, ..]) if !text.is_ascii() => return None,
                ("tolower", [text]) => text.to_lowercase(),
                ("toupper", [text]) => text.to_uppercase(),
                ("substr", [text, start, length @ ..]) => {
                    let length = length.first().map_or(Some(usize::MAX), |length| length.parse().ok())?;
                    text.chars().skip(start.parse::<usize>().ok()?.checked_sub(1)?).take(length).collect()
                }
                _ => return None,
            },
        };
        self.work_left.set(self.work_left.get().checked_sub(1 + value.len())?);
        Some(value)
    }
}

/// Two values are compared as numbers if both look like one, and neither is a string of the program's.
fn compare(left: &str, operator: &str, right: &str, is_quoted: bool) -> Option<bool> {
    let order = match [left, right].map(|side| side.trim().parse::<f64>().ok().filter(|_| !is_quoted)) {
        [Some(a), Some(b)] => a.partial_cmp(&b)?,
        // A variable that was never set is both empty and zero.
        [Some(_), None] | [None, Some(_)] if left.is_empty() || right.is_empty() => return None,
        _ => left.cmp(right),
    };
    Some(match operator {
        "==" => order.is_eq(),
        "!=" => order.is_ne(),
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        _ => order.is_ge(),
    })
}
