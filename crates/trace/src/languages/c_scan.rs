//! Reads the preprocessor lines of C, C++ and Objective-C that bear on which files are opened.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Header {
    Quoted(String),
    Angled(String),
    /// Whatever else follows `#include`.
    Macro(String),
}

impl Header {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        match text.chars().next()? {
            '"' => Some(Self::Quoted(text[1..].split_once('"')?.0.into())),
            '<' => Some(Self::Angled(text[1..].split_once('>')?.0.into())),
            _ => Some(Self::Macro(text.into())),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Include {
    pub line: u32,
    pub header: Header,
    /// `#include_next`
    pub next: bool,
    /// False for a file that is only embedded or tested for.
    pub is_code: bool,
}

#[derive(Default)]
pub struct Unit {
    pub includes: Vec<Include>,
    /// The macros that could name a header.
    pub defines: Vec<(String, Header)>,
}

pub fn scan(text: &str) -> Unit {
    let mut unit = Unit::default();
    // How many conditionals are open inside the outermost `#if 0`, itself included.
    let mut dead = 0_usize;
    for_each_line(text, |line, text| {
        let Some(directive) = directive(text) else {
            if dead == 0 {
                unit.includes.extend(assembler_file(text).map(|header| Include {
                    line,
                    header,
                    next: false,
                    is_code: false,
                }));
            }
            return;
        };
        let (name, rest) = directive.split_at(identifier(directive).len());
        let never = rest.trim_matches([' ', '\t', '(', ')']) == "0";
        match name {
            "if" | "ifdef" | "ifndef" if dead > 0 => dead += 1,
            "endif" => dead = dead.saturating_sub(1),
            "if" | "elif" | "elifdef" | "elifndef" | "else" if dead <= 1 => dead = usize::from(never),
            _ => {}
        }
        if dead > 0 {
            return;
        }
        let mut add = |text, next, is_code| {
            unit.includes.extend(Header::parse(text).map(|header| Include { line, header, next, is_code }));
        };
        match name {
            "include" | "import" | "include_next" => add(rest, name == "include_next", true),
            "embed" => add(rest, false, false),
            "pragma" => rest
                .trim()
                .strip_prefix("GCC dependency")
                .into_iter()
                .for_each(|rest| add(rest, false, false)),
            _ => {
                for test in rest.split("__has_").skip(1) {
                    let kind = identifier(test);
                    let operand = test[kind.len()..].trim_start().strip_prefix('(').map(str::trim_start);
                    if let ("include" | "include_next" | "embed", Some(operand)) = (kind, operand)
                        && operand.starts_with(['"', '<'])
                    {
                        add(operand, kind == "include_next", false);
                    }
                }
            }
        }
        if name == "define" {
            let (name, value) = rest.trim_start().split_at(identifier(rest.trim_start()).len());
            let named = Header::parse(value).filter(|_| !value.starts_with('('));
            unit.defines.extend(named.map(|header| (name.into(), header)));
        }
    });
    unit
}

fn directive(line: &str) -> Option<&str> {
    let line = line.trim_start();
    Some(line.strip_prefix('#').or_else(|| line.strip_prefix("%:"))?.trim_start())
}

fn identifier(text: &str) -> &str {
    &text[..text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len())]
}

/// The file of an `.incbin` or `.include`, in assembly or in a C string.
fn assembler_file(line: &str) -> Option<Header> {
    let (_, rest) = line.split_once(".incbin").or_else(|| line.split_once(".include"))?;
    let name = rest.trim_start().trim_start_matches('\\').strip_prefix('"')?.split(['"', '\\']).next()?;
    Some(Header::Quoted(name.into()))
}

/// Hands over each logical line, with continued lines joined and comments gone.
fn for_each_line(text: &str, mut visit: impl FnMut(u32, &str)) {
    let (spliced, breaks) = splice(text);
    let (mut rest, mut line, mut start) = (spliced.as_str(), String::new(), 0);
    loop {
        let plain = rest.find(['\n', '/', '"', '\'', '<']).unwrap_or(rest.len());
        line.push_str(&rest[..plain]);
        rest = &rest[plain..];
        let line_end = || rest.find('\n').unwrap_or(rest.len());
        let (length, keep) = match rest.as_bytes() {
            [] | [b'\n', ..] => {
                visit(breaks.partition_point(|&at| at <= start) as u32 + 1, &line);
                let Some(after) = rest.strip_prefix('\n') else { return };
                (rest, start) = (after, spliced.len() - after.len());
                line.clear();
                continue;
            }
            [b'/', b'/', ..] => (line_end(), false),
            [b'/', b'*', ..] => (rest[2..].find("*/").map_or(rest.len(), |end| end + 4), false),
            [b'"', ..] if let Some(length) = raw_string(&line, rest) => (length, false),
            [b'\'', ..] if is_in_number(&line) => (1, true),
            [quote @ (b'"' | b'\''), ..] => (quoted(rest, *quote), true),
            [b'<', ..]
                if line.len() < 64 && directive(&line).is_some_and(|name| name.starts_with(['i', 'e'])) =>
            {
                let header = ["include", "import", "embed", "include_next"]
                    .contains(&directive(&line).unwrap_or_default().trim_end());
                (rest[..line_end()].find('>').filter(|_| header).map_or(1, |end| end + 1), true)
            }
            _ => (1, true),
        };
        line.push_str(if keep { &rest[..length] } else { " " });
        rest = &rest[length..];
    }
}

/// The text with continued lines joined, and the offset in it at which each later line of the file starts.
fn splice(text: &str) -> (String, Vec<usize>) {
    let (mut out, mut breaks) = (String::with_capacity(text.len()), Vec::new());
    for line in text.split_inclusive('\n') {
        out.push_str(line.trim_end().strip_suffix('\\').unwrap_or(line));
        breaks.push(out.len());
    }
    breaks.pop();
    (out, breaks)
}

/// The length of the literal that `rest` starts with. One that is not closed ends with its line.
fn quoted(rest: &str, quote: u8) -> usize {
    let mut escaped = false;
    for (at, byte) in rest.bytes().enumerate().skip(1) {
        match byte {
            b'\n' => return at,
            _ if byte == quote && !escaped => return at + 1,
            _ => escaped = byte == b'\\' && !escaped,
        }
    }
    rest.len()
}

fn last_token(line: &str) -> &str {
    let length =
        line.bytes().rev().take(64).take_while(|&byte| byte.is_ascii_alphanumeric() || b"_'".contains(&byte));
    &line[line.len() - length.count()..]
}

/// `1'000`
fn is_in_number(line: &str) -> bool {
    last_token(line).starts_with(|c: char| c.is_ascii_digit())
}

/// The length of the C++ raw string whose prefix ends `line` and whose quote starts `rest`.
fn raw_string(line: &str, rest: &str) -> Option<usize> {
    if !matches!(last_token(line), "R" | "u8R" | "uR" | "UR" | "LR") {
        return None;
    }
    let open = rest.bytes().take(18).position(|byte| byte == b'(')?;
    let closer = format!("){}\"", &rest[1..open]);
    Some(rest.find(&closer).map_or(rest.len(), |end| end + closer.len()))
}
