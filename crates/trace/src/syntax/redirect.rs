//! Redirections and here-documents.

use std::sync::{Arc, OnceLock};

use super::cursor::{Parsed, Parser, Pieces};
use super::words::Mode;
use super::{Part, Redirect, Redirection, Word, name_length};

/// Stands for the descriptor that the shell picks in `{name}<file`.
const PICKED_DESCRIPTOR: u32 = 10;

/// A here-document whose body starts on the next line.
pub struct PendingDocument {
    delimiter: String,
    quoted: bool,
    strip_tabs: bool,
    body: Arc<OnceLock<Word>>,
}

impl Parser<'_> {
    /// Takes one redirection, if one is next.
    pub fn redirect(&mut self, redirects: &mut Vec<Redirect>) -> Parsed<bool> {
        let rest = self.rest();
        let (prefix, descriptor) = match self.peek() {
            Some(b'<' | b'>' | b'&') => (0, None),
            Some(b'0'..=b'9') => {
                let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
                (digits, rest[..digits].parse().ok())
            }
            Some(b'{') if rest[1 + name_length(&rest[1..])..].starts_with('}') => {
                (name_length(&rest[1..]) + 2, Some(PICKED_DESCRIPTOR))
            }
            _ => return Ok(false),
        };
        let rest = &rest[prefix..];
        let operators = ["<<<", "<<-", "<<", "<&", "<>", "<(", "<", ">>", ">&", ">|", ">(", ">", "&>>", "&>"];
        let operator = operators.into_iter().find(|operator| rest.starts_with(operator));
        let Some(operator) =
            operator.filter(|found| !found.ends_with('(') && (prefix == 0 || !found.starts_with('&')))
        else {
            return Ok(false);
        };
        self.at += prefix + operator.len();
        self.blanks();
        let start = self.at;
        let target = self.word(Mode::Plain)?;
        if self.at == start {
            return self.unexpected();
        }
        let kind = match operator {
            "<" | "<>" => Redirection::Read(target),
            "<&" | ">&" => Redirection::Duplicate(target),
            "<<<" => Redirection::HereString(target),
            "<<" | "<<-" => {
                let spelt = &self.text[start..self.at];
                let body = Arc::<OnceLock<Word>>::default();
                self.documents.push(PendingDocument {
                    delimiter: shlex::split(spelt).map_or_else(|| spelt.into(), |words| words.join(" ")),
                    quoted: spelt.contains(['\'', '"', '\\']),
                    strip_tabs: operator == "<<-",
                    body: body.clone(),
                });
                Redirection::HereDocument(body)
            }
            _ => Redirection::Write { target, append: operator.ends_with(">>") },
        };
        redirects
            .push(Redirect { descriptor: descriptor.unwrap_or(u32::from(!operator.starts_with('<'))), kind });
        Ok(true)
    }

    /// Reads the bodies that start here, just after the end of a line.
    pub fn read_documents(&mut self) -> Parsed<()> {
        for document in std::mem::take(&mut self.documents) {
            let (first_line, start) = (self.line(), self.at);
            let (text, pieces) = self.document_text(&document);
            self.note_literal(start);
            let mut inner = self.inner(&text, first_line, pieces);
            let word = if document.quoted {
                Word::from_buf([Part::Quoted(text.as_str().into())])
            } else {
                Word::from_buf([Part::Double(
                    inner.nested(|inner| inner.word(Mode::Document))?.into_boxed_slice(),
                )])
            };
            document.body.get_or_init(|| word);
        }
        Ok(())
    }

    fn document_text(&mut self, document: &PendingDocument) -> (String, Pieces) {
        let (mut text, mut pieces) = (String::new(), Pieces::from([(0, self.at)]));
        let mut continued = false;
        while self.peek().is_some() {
            let whole = self.rest_of_line();
            let line = if document.strip_tabs && !continued { whole.trim_start_matches('\t') } else { whole };
            let after = line.strip_prefix(&document.delimiter).filter(|_| !continued);
            // Bash lets `END)` close both the document and the substitution around it.
            if let Some(after) = after.filter(|after| self.substitutions > 0 && after.starts_with(')')) {
                self.at += whole.len() - after.len();
                break;
            }
            if line.len() < whole.len() {
                pieces.push((text.len(), self.at + whole.len() - line.len()));
            }
            self.at += whole.len();
            self.eat("\n");
            if after == Some("") {
                break;
            }
            continued = !document.quoted && (line.len() - line.trim_end_matches('\\').len()) % 2 == 1;
            text.push_str(line);
            text.push('\n');
        }
        (text, pieces)
    }
}
