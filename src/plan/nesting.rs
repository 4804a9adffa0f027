//! Keeps minijinja within its stack. It limits the depth of brackets and blocks, but recurses without limit on
//! `not not …`, `a + b + …`, `a | f | …` and `elif`, and its fuel is counted only once a text is compiled.

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;

const MAX_IN_TAG: usize = 1000;
const MAX_IN_FILE: usize = 200_000;
const MAX_ELIFS: usize = 1000;

/// The offset at which `text` passes a limit, and which. What cannot be lexed is left to the parser.
pub(super) fn excess(text: &str, is_expression: bool) -> Option<(usize, &'static str)> {
    let (mut in_tag, mut in_file, mut elifs) = (0, 0, 0);
    for (token, span) in tokenize(text, is_expression, SyntaxConfig::default()).map_while(Result::ok) {
        match token {
            Token::VariableStart | Token::BlockStart => in_tag = 0,
            Token::Ident("elif") => elifs += 1,
            // A long list of constants is flat.
            Token::Str(_) | Token::String(_) | Token::Int(_) | Token::Comma | Token::Colon => {}
            _ => in_tag += 1,
        }
        in_file += 1;
        let limits = [
            (in_tag > MAX_IN_TAG, "one expression passes the limit of 1,000 names and operators"),
            (in_file > MAX_IN_FILE, "it passes the limit of 200,000 tokens"),
            (elifs > MAX_ELIFS, "it passes the limit of 1,000 `elif`s"),
        ];
        if let Some((_, limit)) = limits.into_iter().find(|(passed, _)| *passed) {
            return Some((span.start_offset as usize, limit));
        }
    }
    None
}
