//! One error type: what went wrong, where, and the next move. Its kind picks the exit code.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A step, a check, a download or the machine failed.
    Failed,
    /// The call or the project is wrong.
    Usage,
    /// The backend has no room now.
    Capacity,
    Interrupted,
}

impl Kind {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Failed => 1,
            Self::Usage => 2,
            Self::Capacity => 75,
            Self::Interrupted => 130,
        }
    }
}

/// What a failure proves. Most prove nothing, since the disk, the network or the daemon may be at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Proves {
    Nothing,
    /// The thing is not there.
    Absence,
    /// The thing was read to its end, and is not what was stored.
    Damage,
    /// The guest ran, and failed by itself.
    Verdict,
}

/// A line of one of the user's files. Lines count from 1.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Place {
    pub file: String,
    pub line: u32,
}

impl Place {
    pub fn new(file: impl Into<String>, line: u32) -> Self {
        let file = file.into();
        Self { file, line }
    }

    /// The line of `text` that holds the byte at `offset`.
    pub fn at_offset(file: impl Into<String>, text: &str, offset: usize) -> Self {
        let breaks = memchr::memchr_iter(b'\n', &text.as_bytes()[..offset.min(text.len())]);
        Self::new(file, breaks.count() as u32 + 1)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Error(Box<Report>);

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub kind: Kind,
    pub message: String,
    pub place: Option<Place>,
    /// Lines shown under the message, such as the end of a step's output.
    pub details: Vec<String>,
    pub hints: Vec<String>,
    #[serde(skip)]
    proves: Proves,
}

impl Error {
    fn new(kind: Kind, message: String) -> Self {
        let (details, hints) = Default::default();
        Self(Box::new(Report { kind, message, place: None, details, hints, proves: Proves::Nothing }))
    }

    fn proving(mut self, proves: Proves) -> Self {
        self.0.proves = proves;
        self
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(Kind::Failed, message.into())
    }

    /// For what was looked for, and is not there.
    pub fn absent(message: impl Into<String>) -> Self {
        Self::failed(message).proving(Proves::Absence)
    }

    /// For what was read without a fault, and is wrong.
    pub fn damaged(message: impl Into<String>) -> Self {
        Self::failed(message).proving(Proves::Damage)
    }

    /// For a guest's own failure, such as a check's exit code.
    pub fn verdict(message: impl Into<String>) -> Self {
        Self::failed(message).proving(Proves::Verdict)
    }

    /// For a call that is right, but for a fork or a build that is not there.
    pub fn missing(message: impl Into<String>) -> Self {
        Self::usage(message).proving(Proves::Absence)
    }

    /// The same failure, once the host has turned out to be at fault.
    pub fn inconclusive(self) -> Self {
        self.proving(Proves::Nothing)
    }

    /// Only such an error may lead to a deletion.
    pub fn is_lost(&self) -> bool {
        matches!(self.0.proves, Proves::Absence | Proves::Damage)
    }

    /// Only such an error may mark a build as failed.
    pub fn is_verdict(&self) -> bool {
        self.0.proves == Proves::Verdict
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(Kind::Usage, message.into())
    }

    pub fn capacity(message: impl Into<String>) -> Self {
        Self::new(Kind::Capacity, message.into())
    }

    pub fn interrupted() -> Self {
        Self::new(Kind::Interrupted, "interrupted".into())
    }

    /// Names the place, unless a more exact one is already known.
    pub fn at(mut self, place: &Place) -> Self {
        self.0.place.get_or_insert_with(|| place.clone());
        self
    }

    pub fn detail(mut self, line: impl Into<String>) -> Self {
        self.0.details.push(line.into());
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hints.push(hint.into());
        self
    }

    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    pub fn report(&self) -> &Report {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = &self.0.place {
            write!(f, "{place}: ")?;
        }
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

/// Turns a foreign error into a failure that says what was being done.
pub trait Context<T> {
    fn context<S: fmt::Display>(self, doing: impl FnOnce() -> S) -> Result<T>;
}

impl<T, E: std::error::Error> Context<T> for Result<T, E> {
    fn context<S: fmt::Display>(self, doing: impl FnOnce() -> S) -> Result<T> {
        self.map_err(|error| with_causes(&doing(), &error))
    }
}

/// Not generic, or each of hundreds of callers would compile it again.
#[cold]
fn with_causes(doing: &dyn fmt::Display, error: &dyn std::error::Error) -> Error {
    let mut message = format!("{doing}: {error}");
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    Error::failed(message)
}

/// Joins the outcome of some work with that of its clean-up, so that neither error is lost.
pub fn with_cleanup<T>(work: Result<T>, cleanup: Result<()>) -> Result<T> {
    match (work, cleanup) {
        (work, Ok(())) => work,
        (Ok(_), Err(cleanup)) => Err(cleanup),
        (Err(work), Err(cleanup)) => Err(work.detail(format!("clean-up failed too: {cleanup}"))),
    }
}

/// `None` for what is absent or provably damaged. A newer format, or a read that failed, is still an error.
pub fn unless_damaged<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(error) if error.is_lost() => Ok(None),
        other => other.map(Some),
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro(&word, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}
