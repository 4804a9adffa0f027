//! The part of jq that picks values out of a document and builds strings from them.

use serde_json::Value as Json;

use super::Cursor;

pub enum Query {
    Identity,
    Literal(Json),
    Variable(String),
    /// The pieces of a string with `\(…)` in it.
    Text(Vec<Self>),
    /// `.name` and `.[…]`.
    Index(Box<Self>, Box<Self>),
    /// `.[]`
    Each(Box<Self>),
    /// `…?`
    Try(Box<Self>),
    Array(Box<Self>),
    Binary(Box<Self>, &'static str, Box<Self>),
    Call(String, Option<Box<Self>>),
}

/// From the loosest to the tightest.
const OPERATORS: [&[&str]; 7] = [&["|"], &[","], &["//"], &["or "], &["and "], &["==", "!="], &["+"]];

pub fn parse(text: &str) -> Option<Query> {
    let text = text.replace('\n', " ");
    let mut cursor = Cursor::new(text.trim());
    query(&mut cursor, 0).filter(|_| cursor.rest.is_empty())
}

fn query(cursor: &mut Cursor, level: usize) -> Option<Query> {
    let Some(operators) = OPERATORS.get(level) else { return path(cursor) };
    let mut left = query(cursor, level + 1)?;
    while let Some(operator) = operators.iter().find(|operator| cursor.eat(operator)) {
        left = Query::Binary(Box::new(left), operator, Box::new(query(cursor, level + 1)?));
    }
    Some(left)
}

fn enclosed(cursor: &mut Cursor, close: &str) -> Option<Box<Query>> {
    query(cursor, 0).filter(|_| cursor.eat(close)).map(Box::new)
}

/// A term, and the steps that lead on from it.
fn path(cursor: &mut Cursor) -> Option<Query> {
    let mut path = if cursor.sees(".") { Query::Identity } else { term(cursor)? };
    loop {
        cursor.step()?;
        let from = Box::new(path);
        path = if cursor.rest.starts_with("..") {
            return None;
        } else if cursor.eat("?") {
            Query::Try(from)
        } else if cursor.eat("[]") {
            Query::Each(from)
        } else if cursor.eat("[") {
            Query::Index(from, enclosed(cursor, "]")?)
        } else if cursor.eat(".\"") {
            Query::Index(from, Box::new(string(cursor)?))
        } else if cursor.eat(".") {
            match cursor.name() {
                "" => *from,
                name if name.starts_with(|c: char| c.is_ascii_digit()) => return None,
                name => Query::Index(from, Box::new(Query::Literal(name.into()))),
            }
        } else {
            return Some(*from);
        };
    }
}

fn term(cursor: &mut Cursor) -> Option<Query> {
    cursor.step()?;
    Some(match cursor.name() {
        "" => match cursor.next()? {
            '"' => string(cursor)?,
            '(' => *enclosed(cursor, ")")?,
            '[' if cursor.eat("]") => Query::Literal(Json::Array(Vec::new())),
            '[' => Query::Array(enclosed(cursor, "]")?),
            '$' => Query::Variable(cursor.name().into()),
            '-' => Query::Literal((-cursor.name().parse::<i64>().ok()?).into()),
            _ => return None,
        },
        word if let Ok(literal) = serde_json::from_str(word) => Query::Literal(literal),
        name => Query::Call(name.into(), if cursor.eat("(") { Some(enclosed(cursor, ")")?) } else { None }),
    })
}

/// The string whose opening quote has just been read.
fn string(cursor: &mut Cursor) -> Option<Query> {
    let mut pieces = Vec::new();
    loop {
        cursor.step()?;
        pieces.push(Query::Literal(cursor.take_while(|c| c != '"' && c != '\\').into()));
        if cursor.next()? == '"' {
            return Some(Query::Text(pieces));
        }
        pieces.push(match cursor.next()? {
            '(' => *enclosed(cursor, ")")?,
            escape => Query::Literal(serde_json::from_str(&format!("\"\\{escape}\"")).ok()?),
        });
    }
}
