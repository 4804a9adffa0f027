//! An error that can travel between a guest and tmpl.

use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};
use tmpl_base::error::Error;

pub type Reply<T> = Result<T, Failure>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    pub hints: Vec<String>,
    #[serde(default)]
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    #[default]
    Other,
    /// The user named the wrong thing.
    Usage,
    /// The connection ended too soon. Only the backend can tell why.
    Disconnected,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hints: Vec::new(), cause: Cause::Other }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self { cause: Cause::Usage, ..Self::new(message) }
    }

    /// For an error of the connection itself.
    pub fn of_connection(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidData => Self::new(format!("the guest's agent answered nonsense: {error}")),
            _ => Self { cause: Cause::Disconnected, ..Self::new(format!("the connection broke: {error}")) },
        }
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }
}

/// Says what was being done.
pub trait FailureContext<T> {
    fn doing<S: Display>(self, what: impl FnOnce() -> S) -> Reply<T>;
}

impl<T, E: Into<io::Error>> FailureContext<T> for Result<T, E> {
    fn doing<S: Display>(self, what: impl FnOnce() -> S) -> Reply<T> {
        self.map_err(|error| {
            let error: io::Error = error.into();
            let failure = Failure::new(format!("{}: {error}", what()));
            match error.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                    failure.hint("free some space there, and try again")
                }
                io::ErrorKind::InvalidFilename => {
                    failure.hint("a name may have 255 bytes, and a path 4,095: shorten or remove it")
                }
                _ => failure,
            }
        })
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        error.report().hints.iter().fold(Self::new(error.to_string()), Self::hint)
    }
}

impl From<Failure> for Error {
    fn from(Failure { message, hints, cause }: Failure) -> Self {
        let error = if cause == Cause::Usage { Self::usage(message) } else { Self::failed(message) };
        hints.into_iter().fold(error, Self::hint)
    }
}
