//! The part of awk that one-liners use: patterns, `print`, assignments, `if`, and `sub` and `gsub`.

use super::Cursor;
use super::posix_regex::{Dialect, PosixRegex, control};

pub const DIALECT: Dialect = Dialect { extended: true, nocase: false, escapes: true };

pub enum Expression {
    Text(String),
    Number(i64),
    Variable(String),
    Field(Box<Self>),
    Not(Box<Self>),
    Match(Box<Self>, PosixRegex),
    /// Concatenation has the empty operator.
    Binary(Box<Self>, &'static str, Box<Self>),
    Call(String, Vec<Self>),
}

pub enum Statement {
    Print(Vec<Expression>),
    Printf(Vec<Expression>),
    Assign(Vec<Expression>, Expression),
    Substitute { regex: PosixRegex, with: Expression, target: Expression, all: bool },
    If(Expression, Box<Self>),
    Block(Vec<Self>),
    Next,
    Exit,
}

#[derive(Default)]
pub struct Program {
    pub begin: Vec<Statement>,
    pub each: Vec<Statement>,
    pub end: Vec<Statement>,
}

/// From the loosest to the tightest. Among equals, a longer one comes before any that it starts with.
const OPERATORS: [&[&str]; 5] =
    [&["||"], &["&&"], &["==", "!=", "<=", ">=", "<", ">", "!~", "~"], &[""], &["+", "-"]];
/// In `print`, a `>` is a redirection, so its operands start at concatenation.
const PRINTED: usize = 3;

fn record() -> Expression {
    Expression::Field(Box::new(Expression::Number(0)))
}

pub fn parse(text: &str) -> Option<Program> {
    let (mut cursor, mut program) = (Cursor::new(text), Program::default());
    loop {
        cursor.skip(&[' ', '\t', '\n', ';']);
        if cursor.rest.is_empty() {
            return Some(program);
        } else if cursor.eat("BEGIN") {
            program.begin.push(statement(&mut cursor)?);
        } else if cursor.eat("END") {
            program.end.push(statement(&mut cursor)?);
        } else if cursor.sees("{") {
            program.each.push(statement(&mut cursor)?);
        } else {
            let pattern = expression(&mut cursor, 0)?;
            let action = match cursor.sees("{") {
                true => statement(&mut cursor)?,
                false => at_end(&mut cursor).then(|| Statement::Print(Vec::new()))?,
            };
            program.each.push(Statement::If(pattern, Box::new(action)));
        }
    }
}

fn at_end(cursor: &mut Cursor) -> bool {
    [";", "\n", "}"].iter().any(|end| cursor.sees(end)) || cursor.rest.is_empty()
}

fn statement(cursor: &mut Cursor) -> Option<Statement> {
    cursor.step()?;
    if cursor.eat("{") {
        let mut block = Vec::new();
        loop {
            cursor.skip(&[' ', '\t', '\n', ';']);
            if cursor.eat("}") {
                return Some(Statement::Block(block));
            }
            block.push(statement(cursor)?);
        }
    }
    let start = cursor.rest;
    let statement = match cursor.name() {
        "if" => {
            let condition = primary(cursor)?;
            return Some(Statement::If(condition, Box::new(statement(cursor)?)));
        }
        "next" => Statement::Next,
        "exit" => Statement::Exit,
        "print" if at_end(cursor) => Statement::Print(Vec::new()),
        "print" => Statement::Print(list(cursor, PRINTED)?),
        "printf" if cursor.eat("(") => Statement::Printf(list(cursor, 0).filter(|_| cursor.eat(")"))?),
        "printf" => Statement::Printf(list(cursor, PRINTED)?),
        name @ ("sub" | "gsub") => {
            cursor.expect("(")?;
            let pattern = if cursor.eat("/") {
                cursor.delimited('/')?
            } else {
                cursor.expect("\"").and_then(|()| string(cursor))?
            };
            cursor.expect(",")?;
            let with = expression(cursor, 0)?;
            let target = if cursor.eat(",") { primary(cursor)? } else { record() };
            cursor.expect(")")?;
            Statement::Substitute {
                regex: PosixRegex::new(&pattern, DIALECT)?,
                with,
                target,
                all: name == "gsub",
            }
        }
        _ => {
            cursor.rest = start;
            let mut targets = vec![primary(cursor)?];
            cursor.expect("=")?;
            let mut value = expression(cursor, 0)?;
            while cursor.eat("=") {
                targets.push(std::mem::replace(&mut value, expression(cursor, 0)?));
            }
            Statement::Assign(targets, value)
        }
    };
    at_end(cursor).then_some(statement)
}

fn list(cursor: &mut Cursor, level: usize) -> Option<Vec<Expression>> {
    let mut list = vec![expression(cursor, level)?];
    while cursor.eat(",") {
        list.push(expression(cursor, level)?);
    }
    Some(list)
}

fn expression(cursor: &mut Cursor, level: usize) -> Option<Expression> {
    let Some(operators) = OPERATORS.get(level) else { return primary(cursor) };
    let mut left = expression(cursor, level + 1)?;
    loop {
        let is_next = |operator: &&&str| match **operator {
            "" => {
                cursor.eat("")
                    && cursor.rest.starts_with(|c: char| c.is_ascii_alphanumeric() || "\"$(_".contains(c))
            }
            operator => cursor.eat(operator),
        };
        left = match operators.iter().find(is_next) {
            None => return Some(left),
            Some(&operator @ ("~" | "!~")) => {
                cursor.expect("/")?;
                let matches =
                    Expression::Match(Box::new(left), PosixRegex::new(&cursor.delimited('/')?, DIALECT)?);
                if operator == "~" { matches } else { Expression::Not(Box::new(matches)) }
            }
            Some(operator) => {
                Expression::Binary(Box::new(left), operator, Box::new(expression(cursor, level + 1)?))
            }
        };
        cursor.step()?;
    }
}

fn primary(cursor: &mut Cursor) -> Option<Expression> {
    cursor.step()?;
    cursor.skip(&[' ', '\t']);
    Some(match cursor.name() {
        "" => match cursor.next()? {
            '$' => Expression::Field(Box::new(primary(cursor)?)),
            '!' => Expression::Not(Box::new(primary(cursor)?)),
            '"' => Expression::Text(string(cursor)?),
            '/' => Expression::Match(Box::new(record()), PosixRegex::new(&cursor.delimited('/')?, DIALECT)?),
            '(' => expression(cursor, 0).filter(|_| cursor.eat(")"))?,
            _ => return None,
        },
        "getline" | "in" | "length" | "else" | "function" => return None,
        digits if digits.starts_with(|c: char| c.is_ascii_digit()) => {
            Expression::Number(digits.parse().ok()?)
        }
        name if cursor.rest.starts_with('(') && cursor.eat("(") => {
            Expression::Call(name.into(), list(cursor, 0).filter(|_| cursor.eat(")"))?)
        }
        name => Expression::Variable(name.into()),
    })
}

/// The string whose opening quote has just been read.
fn string(cursor: &mut Cursor) -> Option<String> {
    unescaped(&cursor.delimited('"')?)
}

pub fn unescaped(text: &str) -> Option<String> {
    let (mut out, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next() {
        out.push(match if c == '\\' { chars.next() } else { None } {
            Some(c @ ('"' | '\\' | '/')) => c,
            Some(letter) => control(letter)?,
            None => c,
        });
    }
    Some(out)
}
