//! What one call of tmpl printed, and assertions that show all of it when they fail.

use std::fmt;

/// A call that has ended. What it printed can be read only once its exit code has been checked, since a call that
/// failed early prints nothing, and so would pass `never_says`.
#[must_use = "check its exit code"]
pub struct Output(Checked);

pub struct Checked {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self::new(output.status.code(), text(&output.stdout), text(&output.stderr))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit {:?}\n--- stdout\n{}--- stderr\n{}", self.code, self.stdout, self.stderr)
    }
}

impl Output {
    pub fn new(code: Option<i32>, stdout: String, stderr: String) -> Self {
        Self(Checked { code, stdout, stderr })
    }

    /// `None` if a signal ended it.
    pub fn code(&self) -> Option<i32> {
        self.0.code
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Checked {
        self.exits_with_one_of(&[code])
    }

    #[track_caller]
    pub fn ok(self) -> Checked {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits_with_one_of(self, codes: &[i32]) -> Checked {
        assert!(self.code().is_some_and(|code| codes.contains(&code)), "wanted exit {codes:?}, got {self}");
        self.0
    }

    /// Where the code is another program's choice.
    #[track_caller]
    pub fn fails(self) -> Checked {
        assert!(self.code().is_some_and(|code| code != 0), "wanted a failure, got {self}");
        self.0
    }

    /// For a caller that judges the code together with the text.
    pub fn with_any_code(self) -> Checked {
        self.0
    }
}

impl Checked {
    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "no {text:?} in {self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.stdout.contains(text) && !self.stderr.contains(text), "{text:?} in {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }

    /// The names of the template steps that really ran, by their progress lines.
    pub fn steps_run(&self) -> Vec<&str> {
        let started = self.stderr.lines().filter_map(|line| line.strip_prefix("… ")?.split_once("] "));
        started.map(|(_, name)| name).filter(|name| *name != "seal" && !name.starts_with("image ")).collect()
    }
}
