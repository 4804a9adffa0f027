//! Shell patterns, extended globs included. Matching follows a set of positions, so it never backtracks.

/// Extended globs nested deeper than this are read as plain text.
const MAX_DEPTH: usize = 4;

#[derive(Clone, Debug)]
pub struct Pattern(Vec<Token>);

#[derive(Clone, Debug)]
enum Token {
    Char(char),
    Any,
    Star,
    Class {
        negated: bool,
        ranges: Vec<(char, char)>,
        named: Vec<String>,
    },
    /// `?(…)`, `*(…)`, `+(…)`, `@(…)` or `!(…)`.
    Group(char, Vec<Pattern>),
}

impl Pattern {
    /// A backslash quotes the next character.
    pub fn new(text: &str) -> Self {
        Self::parse(&text.chars().collect::<Vec<_>>(), 0)
    }

    fn parse(chars: &[char], depth: usize) -> Self {
        let mut tokens = Vec::with_capacity(chars.len());
        let mut at = 0;
        // Once a bracket was found unclosed, no later one is searched for again.
        let (mut groups, mut classes) = (depth < MAX_DEPTH, true);
        while let Some(&c) = chars.get(at) {
            at += 1;
            if groups && "?*+@!".contains(c) && chars.get(at) == Some(&'(') {
                if let Some((options, length)) = group(&chars[at..]) {
                    tokens.push(Token::Group(
                        c,
                        options.iter().map(|text| Self::parse(text, depth + 1)).collect(),
                    ));
                    at += length;
                    continue;
                }
                groups = false;
            }
            tokens.push(match c {
                '\\' if at < chars.len() => {
                    at += 1;
                    Token::Char(chars[at - 1])
                }
                '*' if matches!(tokens.last(), Some(Token::Star)) => continue,
                '*' => Token::Star,
                '?' => Token::Any,
                '[' if classes => match class(&chars[at..]) {
                    Some((token, length)) => {
                        at += length;
                        token
                    }
                    None => {
                        classes = false;
                        Token::Char(c)
                    }
                },
                _ => Token::Char(c),
            });
        }
        Self(tokens)
    }

    /// The only text that matches, if the pattern has no wildcard.
    pub fn literal(&self) -> Option<String> {
        self.0.iter().map(Token::as_char).collect()
    }

    /// The text that every match starts with.
    pub fn prefix(&self) -> String {
        self.0.iter().map_while(Token::as_char).collect()
    }

    /// A pattern for the same texts read backwards.
    pub fn reversed(&self) -> Self {
        let reverse = |token: &Token| match token {
            Token::Group(kind, options) => Token::Group(*kind, options.iter().map(Self::reversed).collect()),
            other => other.clone(),
        };
        Self(self.0.iter().rev().map(reverse).collect())
    }

    /// Whether only `*` and plain characters occur.
    pub fn is_simple(&self) -> bool {
        self.0.iter().all(|token| matches!(token, Token::Char(_) | Token::Star))
    }

    /// Roughly the steps that one match against `length` characters can take.
    pub fn cost(&self, length: usize) -> usize {
        let cost = |token: &Token| match token {
            Token::Group(_, options) => {
                let inner =
                    options.iter().map(|option| option.cost(length)).fold(length, usize::saturating_add);
                inner.saturating_mul(length)
            }
            _ => length,
        };
        self.0.iter().map(cost).fold(1, usize::saturating_add)
    }

    pub fn matches(&self, text: &str) -> bool {
        let chars: Vec<char> = text.chars().collect();
        self.ends(&chars, 0).last() == Some(&chars.len())
    }

    /// Every position, in order, at which a match that begins at `start` can end.
    pub fn ends(&self, text: &[char], start: usize) -> Vec<usize> {
        let mut positions = vec![start];
        for token in &self.0 {
            let Some(&first) = positions.first() else { break };
            match token {
                Token::Star => positions = (first..=text.len()).collect(),
                Token::Group(kind, options) => positions = through_group(*kind, options, text, &positions),
                _ => positions.retain_mut(|at| {
                    *at += 1;
                    text.get(*at - 1).is_some_and(|&c| token.accepts(c))
                }),
            }
        }
        positions
    }
}

impl Token {
    fn as_char(&self) -> Option<char> {
        if let Self::Char(c) = self { Some(*c) } else { None }
    }

    fn accepts(&self, c: char) -> bool {
        match self {
            Self::Char(own) => *own == c,
            Self::Class { negated, ranges, named } => {
                let listed = ranges.iter().any(|&(low, high)| (low..=high).contains(&c));
                *negated != (listed || named.iter().any(|name| in_named_class(name, c)))
            }
            _ => true,
        }
    }
}

fn through_group(kind: char, options: &[Pattern], text: &[char], starts: &[usize]) -> Vec<usize> {
    let mut reached = vec![false; text.len() + 1];
    let mut tried = reached.clone();
    let mut queue = starts.to_vec();
    while let Some(start) = queue.pop() {
        if std::mem::replace(&mut tried[start], true) {
            continue;
        }
        let mut ends: Vec<usize> = options.iter().flat_map(|option| option.ends(text, start)).collect();
        ends.sort_unstable();
        match kind {
            '!' => ends = (start..=text.len()).filter(|end| ends.binary_search(end).is_err()).collect(),
            '*' | '+' => queue.extend(ends.iter().filter(|&&end| !reached[end])),
            _ => {}
        }
        reached[start] |= matches!(kind, '?' | '*');
        ends.into_iter().for_each(|end| reached[end] = true);
    }
    (0..=text.len()).filter(|&at| reached[at]).collect()
}

/// The options of the group that `chars` starts with, and its length.
fn group(chars: &[char]) -> Option<(Vec<&[char]>, usize)> {
    let (mut options, mut start, mut depth, mut at) = (Vec::new(), 1, 0, 1);
    loop {
        match *chars.get(at)? {
            '\\' => at += 1,
            '(' => depth += 1,
            ')' if depth > 0 => depth -= 1,
            c @ (')' | '|') if depth == 0 => {
                options.push(&chars[start..at]);
                start = at + 1;
                if c == ')' {
                    return Some((options, start));
                }
            }
            _ => {}
        }
        at += 1;
    }
}

/// The class whose `[` came just before `chars`, and its length.
fn class(chars: &[char]) -> Option<(Token, usize)> {
    let negated = matches!(chars.first(), Some('!' | '^'));
    let first = usize::from(negated);
    let (mut ranges, mut named, mut at) = (Vec::new(), Vec::new(), first);
    let member = |at: &mut usize| {
        *at += 1 + usize::from(chars.get(*at) == Some(&'\\'));
        chars.get(*at - 1).copied()
    };
    loop {
        match &chars[at..] {
            [']', ..] if at > first => return Some((Token::Class { negated, ranges, named }, at + 1)),
            ['[', ':', rest @ ..]
                if let Some(end) = rest.windows(2).take(8).position(|pair| pair == [':', ']']) =>
            {
                named.push(rest[..end].iter().collect());
                at += end + 4;
            }
            _ => {
                let low = member(&mut at)?;
                let ranged = matches!(&chars[at..], ['-', high, ..] if *high != ']');
                at += usize::from(ranged);
                ranges.push((low, if ranged { member(&mut at)? } else { low }));
            }
        }
    }
}

fn in_named_class(name: &str, c: char) -> bool {
    match name {
        "alpha" => c.is_alphabetic(),
        "digit" => c.is_ascii_digit(),
        "alnum" => c.is_alphanumeric(),
        "word" => c.is_alphanumeric() || c == '_',
        "upper" => c.is_uppercase(),
        "lower" => c.is_lowercase(),
        "space" => c.is_whitespace(),
        "blank" => c == ' ' || c == '\t',
        "punct" => c.is_ascii_punctuation(),
        "xdigit" => c.is_ascii_hexdigit(),
        "cntrl" => c.is_control(),
        "print" => !c.is_control(),
        "graph" => !c.is_control() && c != ' ',
        _ => false,
    }
}

/// A pattern that matches `text` alone.
pub fn escaped(text: &str) -> String {
    let mut pattern = String::with_capacity(text.len());
    for c in text.chars() {
        if matches!(c, '\\' | '*' | '?' | '[' | ']' | '(' | ')' | '|' | '!' | '^') {
            pattern.push('\\');
        }
        pattern.push(c);
    }
    pattern
}

/// Whether unquoted `text` may hold a wildcard.
pub fn has_wildcard(text: &str) -> bool {
    text.bytes().any(|byte| matches!(byte, b'*' | b'?' | b'[' | b'('))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_bash() {
        let cases = [
            ("a*c", "ac abbc", "ab"),
            ("[!a-c]?", "dx", "bx d"),
            ("[]x][[:digit:]]", "]1 x2", "xx"),
            (r"\*[", "*[", "a["),
            ("+(ab|c).sh", "abcab.sh", ".sh"),
            ("!(*.md)", "a.sh", "a.md"),
            ("x?(y)*(z)", "x xyzz", "xyy"),
        ];
        for (pattern, matching, others) in cases {
            assert!(matching.split(' ').all(|text| Pattern::new(pattern).matches(text)), "{pattern}");
            assert!(!others.split(' ').any(|text| Pattern::new(pattern).matches(text)), "{pattern}");
        }
    }
}
