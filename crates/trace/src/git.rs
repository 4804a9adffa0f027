//! Runs git. A repository is only read, and what git refuses is an error in git's own words.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitStatus, Output, Stdio};
use std::time::Duration;

use tmpl_base::error::{Context, Error, Result};
use tmpl_base::wait;

/// A filter may be fetching a large file.
const SILENCE: Duration = Duration::from_secs(600);

/// Git sets the first of these for its hooks, where they would be wrong for a submodule or another folder.
/// The rest would change what tmpl's own arguments mean, or hold back an answer.
const NOT_INHERITED: &[&str] = &[
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_QUARANTINE_PATH",
    "GIT_SHALLOW_FILE",
    "GIT_PREFIX",
    "GIT_CONFIG",
    "GIT_ATTR_SOURCE",
    "GIT_LITERAL_PATHSPECS",
    "GIT_GLOB_PATHSPECS",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_ICASE_PATHSPECS",
    "GIT_FLUSH",
];

/// The attributes by which a checkout's bytes may differ from a blob's.
pub const CONVERSIONS: [&str; 6] = ["filter", "eol", "ident", "working-tree-encoding", "text", "crlf"];

/// Git, run in one folder.
#[derive(Clone, Debug)]
pub struct Git {
    program: PathBuf,
    folder: PathBuf,
    variables: Vec<(&'static str, OsString)>,
    settings: Vec<&'static str>,
}

impl Git {
    /// Git at the top of the checkout that holds `folder`. `None` if there is no such checkout. Where there
    /// seems to be one, it is an error that git is not installed or refuses it.
    pub fn checkout_around(folder: &Path) -> Result<Option<Self>> {
        let folder = folder.canonicalize().context(|| format!("cannot find {}", folder.display()))?;
        let Some(likely) = likely_top(&folder) else { return Ok(None) };
        let mut git = Self::in_folder(&folder, &format!("{} is a git checkout", likely.display()))?;
        if let Some((git_dir, top)) = named_checkout().filter(|(_, top)| top == likely) {
            git = git.with("GIT_DIR", git_dir).with("GIT_WORK_TREE", top);
        }
        if let Some(home) = home_behind_sudo(likely) {
            git = git.with("HOME", home);
        }
        let output = git.output(git.command().args(["rev-parse", "--show-toplevel"]))?;
        // Git's search ends at a mount point or a ceiling, and passes over a `.git` that is no repository.
        if String::from_utf8_lossy(&output.stderr).contains("not a git repository (or any") {
            return Ok(None);
        }
        let top = git.success(output)?;
        let top = Path::new(OsStr::from_bytes(top.strip_suffix(b"\n").unwrap_or(&top)));
        git.folder = top.canonicalize().context(|| format!("cannot find {}", top.display()))?;
        Ok(Some(git))
    }

    /// `why` says what git is needed for, in case it is not installed.
    pub fn in_folder(folder: &Path, why: &str) -> Result<Self> {
        let program = which::which("git")
            .map_err(|_| Error::usage(format!("{why}, and git is not installed")).hint("install git"))?;
        Ok(Self { program, folder: folder.to_owned(), variables: Vec::new(), settings: Vec::new() })
    }

    pub fn with(mut self, variable: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((variable, value.into()));
        self
    }

    /// Each setting is `KEY=VALUE`.
    pub fn configured(mut self, settings: &[&'static str]) -> Self {
        self.settings.extend(settings);
        self
    }

    /// Works on an index of tmpl's own.
    pub fn with_index(self, file: &Path) -> Self {
        self.with("GIT_INDEX_FILE", file).configured(&["core.splitIndex=false", "core.sparseCheckout=false"])
    }

    /// Writes files as a fresh clone on Linux would, whatever this user and this clone have set.
    pub fn like_a_fresh_clone(self) -> Self {
        self.with("GIT_ATTR_NOSYSTEM", "1").configured(&[
            "core.autocrlf=false",
            "core.eol=lf",
            "core.symlinks=true",
            "core.attributesFile=/dev/null",
        ])
    }

    /// An environment variable as git gets it.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let given = self.variables.iter().rfind(|(given, _)| *given == name);
        given.map(|(_, value)| value.clone()).or_else(|| env::var_os(name))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// It takes no lock, runs no hook and asks for no password.
    fn command(&self) -> Command {
        let mut git = Command::new(&self.program);
        for name in NOT_INHERITED {
            git.env_remove(name);
        }
        git.envs([("GIT_OPTIONAL_LOCKS", "0"), ("GIT_TERMINAL_PROMPT", "0"), ("LANGUAGE", "en")]);
        git.envs(self.variables.iter().cloned()).current_dir(&self.folder).stdin(Stdio::null());
        git.args(["-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null"]);
        git.args(self.settings.iter().flat_map(|setting| ["-c", setting]));
        git
    }

    /// What git prints.
    pub fn run<S: AsRef<OsStr>>(&self, words: impl IntoIterator<Item = S>) -> Result<Vec<u8>> {
        self.success(self.output(self.command().args(words))?)
    }

    /// As [`Git::run`], with `records` on its input, each ended by a NUL.
    pub fn feed<S: AsRef<OsStr>>(
        &self,
        words: impl IntoIterator<Item = S>,
        records: &[impl AsRef<[u8]>],
    ) -> Result<Vec<u8>> {
        let bytes: Vec<u8> =
            records.iter().flat_map(|record| record.as_ref().iter().chain(&[0])).copied().collect();
        let mut input = scratch_file()?;
        input.write_all(&bytes).and_then(|()| input.rewind()).context(|| CANNOT_WRITE)?;
        self.success(self.output(self.command().args(words).stdin(input))?)
    }

    /// Starts a command that answers one path at a time, such as `check-ignore --stdin -z`.
    pub fn batch(&self, words: &[&str]) -> Result<Batch> {
        let (mut command, said) = (self.command(), scratch_file()?);
        command.args(words).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(said.try_clone().context(|| CANNOT_WRITE)?);
        let mut child = command.spawn().context(|| format!("cannot run {}", self.program.display()))?;
        let answers = BufReader::new(child.stdout.take().expect("it is piped"));
        Ok(Batch { git: self.clone(), child, answers, said })
    }

    /// What git prints, trimmed. `None` if it exits with 1, which is its "no" or "there is none".
    pub fn ask(&self, words: &[&str]) -> Result<Option<String>> {
        let output = self.output(self.command().args(words))?;
        if output.status.code() == Some(1) {
            return Ok(None);
        }
        Ok(Some(String::from_utf8_lossy(&self.success(output)?).trim().to_owned()))
    }

    fn output(&self, command: &mut Command) -> Result<Output> {
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let output = child.and_then(|child| wait::output(child, SILENCE));
        output.as_ref().err().and_then(|error| self.given_up(error)).map_or(Ok(()), Err)?;
        output.context(|| format!("cannot run {}", self.program.display()))
    }

    /// The error for a git that was no longer waited for.
    fn given_up(&self, why: &io::Error) -> Option<Error> {
        match why.kind() {
            io::ErrorKind::Interrupted => Some(Error::interrupted()),
            io::ErrorKind::TimedOut => Some(
                Error::failed(format!("git was silent for 10 minutes in {}", self.folder.display()))
                    .hint("see whether `git status` ends there; a filter or a remote may be what hangs"),
            ),
            _ => None,
        }
    }

    fn success(&self, output: Output) -> Result<Vec<u8>> {
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(self.refusal(output.status, &output.stderr))
        }
    }

    fn refusal(&self, status: ExitStatus, said: &[u8]) -> Error {
        if status.signal() == Some(rustix::process::Signal::INT.as_raw()) {
            return Error::interrupted();
        }
        let said = String::from_utf8_lossy(said);
        let error = Error::usage(format!("git cannot read {}", self.folder.display()));
        let error = said.lines().filter(|line| !line.is_empty()).fold(error, Error::detail);
        error.hint(if said.contains("safe.directory") {
            "run tmpl as the checkout's owner, or if you trust the owner, run that `git config` command"
        } else {
            "run `git status` there, and fix what it reports"
        })
    }
}

pub struct Batch {
    git: Git,
    child: Child,
    answers: BufReader<ChildStdout>,
    said: File,
}

impl Batch {
    /// The `count` fields of git's answer for a path.
    pub fn ask(&mut self, path: &[u8], count: usize) -> Result<Vec<Vec<u8>>> {
        let why = match self.exchange(path, count) {
            Ok(fields) => return Ok(fields),
            Err(why) => why,
        };
        if let Some(error) = self.git.given_up(&why) {
            return self.child.kill().context(|| "cannot end git").and(Err(error));
        }
        let (status, mut said) = (self.child.wait().context(|| "cannot wait for git")?, Vec::new());
        self.said.rewind().and_then(|()| self.said.read_to_end(&mut said)).context(|| "git has failed")?;
        Err(self.git.refusal(status, &said))
    }

    fn exchange(&mut self, path: &[u8], count: usize) -> io::Result<Vec<Vec<u8>>> {
        // Without `./`, a leading colon would be pathspec magic.
        let questions = self.child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        questions.write_all(&[b"./", path, b"\0"].concat())?;
        wait::readable(&[self.answers.get_ref().as_fd()], SILENCE)?;
        let field = |_| {
            let mut field = Vec::new();
            self.answers.read_until(0, &mut field)?;
            if field.pop() == Some(0) { Ok(field) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
        };
        (0..count).map(field).collect()
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        // This closes its input, at which it ends. Every answer has been had.
        _ = self.child.wait();
    }
}

/// The records of what git prints with `-z`.
pub fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|record| !record.is_empty())
}

pub const CANNOT_WRITE: &str = "cannot write in the temporary folder";

fn scratch_file() -> Result<File> {
    tempfile::tempfile().context(|| CANNOT_WRITE)
}

/// The nearest folder at or above `folder` that looks like the top of a checkout. It starts no git.
pub fn likely_top(folder: &Path) -> Option<&Path> {
    let named = named_checkout().map(|(_, top)| top);
    folder.ancestors().find(|top| has_repository(top) || named.as_deref() == Some(top))
}

/// Whether `folder` has a `.git` that is a file, as in a worktree or a submodule, or a folder with a `HEAD`.
pub fn has_repository(folder: &Path) -> bool {
    match folder.join(".git/HEAD").symlink_metadata() {
        Ok(_) => true,
        Err(error) if error.kind() == io::ErrorKind::NotFound => false,
        Err(_) => folder.join(".git").exists(),
    }
}

/// The repository and the top of a checkout that only the environment ties together.
fn named_checkout() -> Option<(PathBuf, PathBuf)> {
    let path = |name| Path::new(&env::var_os(name)?).canonicalize().ok();
    Some((path("GIT_DIR")?, path("GIT_WORK_TREE")?)).filter(|(_, top)| !has_repository(top))
}

/// Git trusts a checkout of the user who ran `sudo`, but would look for that user's rules in root's home.
fn home_behind_sudo(top: &Path) -> Option<OsString> {
    let user = env::var("SUDO_UID").ok().filter(|user| user != "0")?;
    if !rustix::process::geteuid().is_root() || top.metadata().ok()?.uid().to_string() != user {
        return None;
    }
    let account = Command::new("getent").args(["passwd", &user]).output().ok()?.stdout;
    Some(OsStr::from_bytes(account.split(|&byte| byte == b':').nth(5)?).to_owned())
}
