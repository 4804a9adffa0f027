//! A command in a guest: how it is run, its streams, and how it ended.

use std::collections::VecDeque;
use std::time::Duration;

use tmpl_base::error::Result;
use tmpl_base::ui::seconds;
use tmpl_model::guest::{self, INTERNAL_TIMEOUT};
use tmpl_model::project::Env;
use tokio::sync::mpsc;

use crate::secret::Secrets;

pub use tmpl_agent::protocol::{Control, Stream, Window};

const MAX_CAPTURED: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct Command {
    pub argv: Vec<String>,
    /// The whole environment, but that `HOME`, `USER` and `LOGNAME` default to the user's.
    pub env: Env,
    /// More variables, which must reach no argument list, configuration or log.
    pub secrets: Secrets,
    /// `name` or `uid`, with an optional `:group`. Root if absent.
    pub user: Option<String>,
    /// `/` if absent.
    pub cwd: Option<String>,
    /// After this the command and its children are killed.
    pub timeout: Option<Duration>,
    /// No capabilities, and no way to gain any.
    pub confined: bool,
    /// Run on a terminal of this size.
    pub terminal: Option<Window>,
    /// Keep stderr apart. Otherwise all output comes as `Stream::Out`, in the order written.
    pub split_output: bool,
    /// The machine is discarded after it, and with that all that it started.
    pub is_last: bool,
}

impl Command {
    /// One of tmpl's own short commands, which runs as root.
    pub fn internal(argv: Vec<String>) -> Self {
        Self { argv, env: guest::plain_env(), timeout: Some(INTERNAL_TIMEOUT), ..Self::default() }
    }
}

pub struct Io<'a> {
    /// An error from it ends the command.
    pub output: &'a mut dyn FnMut(Stream, &[u8]) -> Result<()>,
    /// Without this the command's stdin is empty.
    pub input: Option<Input>,
}

impl<'a> Io<'a> {
    pub fn output_to(output: &'a mut dyn FnMut(Stream, &[u8]) -> Result<()>) -> Self {
        Self { output, input: None }
    }
}

pub struct Input {
    /// Stdin ends when this closes.
    pub bytes: mpsc::Receiver<Vec<u8>>,
    /// With input, output must be acknowledged here once it has been passed on, or the command stalls.
    pub controls: mpsc::UnboundedReceiver<Control>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// As a shell reports it: 128 and the number, for a signal.
    Code(u8),
    TimedOut,
    /// It failed with this code after the kernel's out-of-memory killer had ended some process.
    OutOfMemory(u8),
}

impl Exit {
    /// That of a process that got SIGKILL.
    pub const KILLED: u8 = 137;

    pub fn passed(self) -> bool {
        self == Self::Code(0)
    }

    /// The words that follow the command's name.
    pub fn describe(self, timeout: Duration) -> String {
        match self {
            Self::Code(code) => format!("failed with exit code {code}"),
            Self::TimedOut => format!("timed out after {}", seconds(timeout)),
            Self::OutOfMemory(_) => "ran out of memory and was killed".to_owned(),
        }
    }

    /// A timeout has that of `timeout`.
    pub fn code(self) -> u8 {
        match self {
            Self::Code(code) | Self::OutOfMemory(code) => code,
            Self::TimedOut => 124,
        }
    }
}

/// Runs a command by `exec`. Returns how it ended, and the last MiB of its output as text.
pub async fn capture(exec: impl AsyncFnOnce(Io<'_>) -> Result<Exit>) -> Result<(Exit, String)> {
    let mut printed = VecDeque::new();
    let mut keep = |_, bytes: &[u8]| {
        printed.extend(bytes);
        printed.drain(..printed.len().saturating_sub(MAX_CAPTURED));
        Ok(())
    };
    let exit = exec(Io::output_to(&mut keep)).await?;
    Ok((exit, String::from_utf8_lossy(printed.make_contiguous()).into_owned()))
}
