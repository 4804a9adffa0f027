//! Shell syntax: bash's, which contains POSIX's. Parsing takes linear time and bounded stack, and always
//! gives a tree. Where the text is wrong, the tree says so.

mod commands;
mod compound;
mod cursor;
mod directive;
mod escapes;
mod parameter;
mod redirect;
mod words;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub use commands::{literals, parse};
pub use directive::Directive;
pub use escapes::{Escapes, unescape};
use smallvec::SmallVec;
use smol_str::SmolStr;

/// The deepest nesting in one script.
pub const MAX_NESTING: usize = 64;

#[derive(Debug, Default)]
pub struct Script {
    /// All that comes before the first fault. A shell runs this much too.
    pub body: List,
    pub fault: Option<Fault>,
    /// The offset of the statement that has the fault.
    pub fault_at: usize,
    /// The commands that could still be made out after the fault.
    pub salvage: List,
    /// Directives that no command follows, with their lines.
    pub directives: Vec<(u32, Directive)>,
}

#[derive(Debug)]
pub struct Fault {
    pub line: u32,
    pub message: String,
    /// Somewhere the script nests deeper than the limit.
    pub too_deep: bool,
}

pub type List = Box<[Statement]>;

/// Pipelines joined by `&&` and `||`.
#[derive(Debug)]
pub struct Statement {
    pub first: Pipeline,
    pub rest: Box<[(AndOrOperator, Pipeline)]>,
    pub background: bool,
    pub directives: Box<[(u32, Directive)]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AndOrOperator {
    And,
    Or,
}

#[derive(Debug)]
pub struct Pipeline {
    pub negated: bool,
    pub commands: Box<[Command]>,
}

#[derive(Debug)]
pub struct Command {
    pub line: u32,
    /// Its bytes in the script. Empty if it stands for a part of another command.
    pub span: Range<usize>,
    pub kind: Kind,
    pub redirects: Box<[Redirect]>,
}

#[derive(Debug)]
pub enum Kind {
    Simple { assigns: Box<[Assign]>, words: Box<[Word]> },
    Group(List),
    Subshell(List),
    If { arms: Box<[(List, List)]>, otherwise: List },
    For(Box<For>),
    While(Box<While>),
    Case { subject: Box<Word>, arms: Box<[Arm]> },
    Function { name: SmolStr, body: Arc<Command> },
    Arithmetic(Box<Word>),
    Test(Box<Condition>),
}

#[derive(Debug)]
pub struct For {
    pub name: SmolStr,
    /// Absent for the positional parameters.
    pub words: Option<Box<[Word]>>,
    pub body: List,
    /// `select`, which takes the words in any order, any number of times.
    pub menu: bool,
}

/// `while`, `until`, and `for ((…))` less its first expression.
#[derive(Debug)]
pub struct While {
    pub condition: List,
    pub until: bool,
    pub body: List,
    pub step: List,
}

#[derive(Debug)]
pub struct Arm {
    pub line: u32,
    pub patterns: Box<[Word]>,
    pub body: List,
    pub end: ArmEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArmEnd {
    /// `;;`
    Stop,
    /// `;&`
    FallThrough,
    /// `;;&`
    TestNext,
}

/// The inside of `[[ ]]`.
#[derive(Debug)]
pub enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    Unary(SmolStr, Word),
    Binary(Word, SmolStr, Word),
}

#[derive(Clone, Debug)]
pub struct Assign {
    pub name: SmolStr,
    pub index: Option<Word>,
    pub append: bool,
    pub value: Assigned,
}

#[derive(Clone, Debug)]
pub enum Assigned {
    Scalar(Word),
    /// Elements, each with its `[key]=` if it has one.
    Array(Box<[(Option<Word>, Word)]>),
}

#[derive(Debug)]
pub struct Redirect {
    pub descriptor: u32,
    pub kind: Redirection,
}

#[derive(Debug)]
pub enum Redirection {
    Read(Word),
    Write {
        target: Word,
        append: bool,
    },
    /// `<&` and `>&`.
    Duplicate(Word),
    HereString(Word),
    /// The body is filled in when the parser reaches the end of the line.
    HereDocument(Arc<OnceLock<Word>>),
}

pub type Word = SmallVec<[Part; 1]>;

#[derive(Clone, Debug)]
pub enum Part {
    /// Unquoted, so it may hold a glob, braces or a tilde.
    Bare(SmolStr),
    Quoted(SmolStr),
    /// The inside of double quotes.
    Double(Box<[Part]>),
    Parameter(Box<Parameter>),
    Command(Arc<[Statement]>),
    /// `<(…)` and `>(…)`.
    Process(Arc<[Statement]>),
    Arithmetic(Box<Word>),
    /// An operand of `local`, `export` and their kind. It is the whole word.
    Assign(Box<Assign>),
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: SmolStr,
    pub index: Option<Index>,
    /// `${!name}`
    pub indirect: bool,
    pub operator: Option<Box<Operator>>,
}

#[derive(Clone, Debug)]
pub enum Index {
    /// `[@]`, or `[*]` if joined.
    All {
        joined: bool,
    },
    At(Box<Word>),
}

#[derive(Clone, Debug)]
pub enum Operator {
    Length,
    /// `-`, `=`, `?` and `+`. With a colon, empty counts as unset.
    Default {
        sign: u8,
        colon: bool,
        word: Word,
    },
    Trim {
        suffix: bool,
        longest: bool,
        pattern: Word,
    },
    Replace {
        reach: ReplaceMode,
        pattern: Word,
        with: Word,
    },
    Slice {
        offset: Word,
        length: Option<Word>,
    },
    Case {
        upper: bool,
        all: bool,
    },
    /// `${name@Q}` and its kind.
    Transform(u8),
    /// One that is not modelled. Its word may still hold commands.
    Other(Word),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplaceMode {
    First,
    All,
    Start,
    End,
}

/// The text of a word that is one unquoted literal.
pub fn bare(word: &[Part]) -> Option<&str> {
    match word {
        [Part::Bare(text)] => Some(text),
        _ => None,
    }
}

pub fn is_name(text: &str) -> bool {
    !text.is_empty() && name_length(text) == text.len()
}

/// The length of the variable name that `text` starts with.
pub fn name_length(text: &str) -> usize {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return 0;
    }
    text.bytes().take_while(|&byte| byte.is_ascii_alphanumeric() || byte == b'_').count()
}
