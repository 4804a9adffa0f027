//! What a person sees on stderr: live lines on a terminal, plain lines elsewhere.

mod task;
mod text;

use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex, PoisonError};

use console::style;
use indicatif::MultiProgress;

pub use task::{Task, Transfer};
pub use text::{count, plain, seconds, shown};

use crate::error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verbosity {
    /// Warnings and errors only.
    Quiet,
    Normal,
    /// Also the output of steps and checks.
    Verbose,
}

#[derive(Clone)]
pub struct Ui {
    verbosity: Verbosity,
    /// Present only on a terminal.
    live: Option<MultiProgress>,
    said: Arc<Mutex<HashSet<String>>>,
    write_line: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Ui {
    pub fn new(verbosity: Verbosity) -> Self {
        let dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        let live = verbosity > Verbosity::Quiet && !dumb && std::io::stderr().is_terminal();
        // With stderr gone there is nobody left to tell, and the work must still be cleaned up.
        let to_stderr = |line: &str| drop(std::io::stderr().write_all(format!("{line}\n").as_bytes()));
        Self { live: live.then(MultiProgress::new), ..Self::plain(verbosity, to_stderr) }
    }

    /// Gives each line to `write_line`, and draws nothing.
    pub fn plain(verbosity: Verbosity, write_line: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { verbosity, live: None, said: Arc::default(), write_line: Arc::new(write_line) }
    }

    pub fn note(&self, text: impl AsRef<str>) {
        if self.verbosity > Verbosity::Quiet {
            self.line(&plain(text.as_ref()));
        }
    }

    pub fn note_once(&self, text: &str) {
        if self.is_new(text) {
            self.note(text);
        }
    }

    /// For what the user is waiting to hear, even under `--quiet`.
    pub fn announce(&self, text: impl AsRef<str>) {
        self.line(&plain(text.as_ref()));
    }

    pub fn verbose(&self) -> bool {
        self.verbosity == Verbosity::Verbose
    }

    /// Shown only with `--verbose`.
    pub fn detail(&self, text: impl AsRef<str>) {
        if self.verbose() {
            self.line(&style(plain(text.as_ref())).for_stderr().dim().to_string());
        }
    }

    /// Says each distinct warning once.
    pub fn warn(&self, text: impl AsRef<str>) {
        let text = plain(text.as_ref());
        if self.is_new(&text) {
            self.line(&format!("{} {text}", style("warning:").for_stderr().yellow().bold()));
        }
    }

    pub fn error(&self, error: &Error) {
        let label = style("error:").for_stderr().red().bold();
        self.line(&format!("{label} {}", plain(&error.to_string())));
        for detail in &error.report().details {
            self.line(&format!("  {}", plain(detail)));
        }
        for hint in &error.report().hints {
            self.line(&format!("{} {}", style("hint:").for_stderr().cyan().bold(), plain(hint)));
        }
    }

    fn is_new(&self, text: &str) -> bool {
        self.said.lock().unwrap_or_else(PoisonError::into_inner).insert(text.to_owned())
    }

    fn line(&self, text: &str) {
        let write = || (self.write_line)(text);
        match &self.live {
            Some(live) => live.suspend(write),
            None => write(),
        }
    }
}
