//! What `run` and `exec` share: one command of the user's in a fork.

use std::collections::VecDeque;
use std::io::IsTerminal;
use std::time::Duration;

use serde_json::{Value, json};
use tmpl_backend::secret::Secrets;
use tmpl_backend::{Command, Exit, Machine, Stream};
use tmpl_base::error::{Error, Kind, Result, with_cleanup};
use tmpl_base::ui::{Ui, seconds};
use tmpl_fetch::allowlist::Refusal;
use tmpl_model::receipt::Isolation;

use super::attach::{Attachment, attach};
use super::ports::Forwards;
use super::{App, Code};
use crate::cli::signals::{Listening, stop_catching};
use crate::stdio::readiness;

const SHELL: &str = "if command -v bash >/dev/null; then exec bash; fi; exec sh";
/// Of each stream, in JSON.
const KEPT_BYTES: usize = 4 << 20;
const SHOWN_REFUSALS: usize = 20;
/// As Docker's: tmpl or the fork failed, and not the command.
const FAILED: Code = 125;

pub struct Session {
    pub argv: Vec<String>,
    pub variables: Secrets,
    pub forwards: Forwards,
    pub timeout: Option<Duration>,
}

impl Session {
    /// From here on signals are the command's, so this ends `listening`. `origin` has the report's keys
    /// that say what the machine is a fork of.
    pub async fn run(
        self,
        app: &App,
        machine: &dyn Machine,
        defaults: Command,
        origin: Value,
        listening: Listening,
    ) -> Result<Outcome> {
        let urls = app.interrupt.guard(self.forwards.announce(machine, &app.ui)).await?;
        let argv = match self.argv {
            argv if !argv.is_empty() => argv,
            // With nobody to type into a shell, the ports are all that is wanted.
            _ if !urls.is_empty() && !std::io::stdin().is_terminal() => {
                ["sleep", "2147483647"].map(String::from).into()
            }
            _ => ["/bin/sh", "-c", SHELL].map(String::from).into(),
        };
        let mut secrets = defaults.secrets.clone();
        secrets.extend(&self.variables);
        let command = Command { argv, secrets, timeout: self.timeout, ..defaults };

        let mut kept = <[Kept; 2]>::default();
        let mut keep = |stream: Stream, bytes: &[u8]| kept[stream as usize].push(bytes);
        let attachment = Attachment::listen()?;
        drop(listening);
        let exit = tokio::select! {
            exit = attach(attachment, &app.ui, machine, command, app.globals.json.then_some(&mut keep)) => exit,
            error = self.forwards.serve(machine, &app.ui) => Err(error),
        };
        Ok(Outcome {
            exit,
            timeout: self.timeout,
            kept,
            origin,
            isolation: Some(machine.isolation()),
            refused: Vec::new(),
        })
    }
}

/// How a command went.
pub struct Outcome {
    exit: Result<Exit>,
    timeout: Option<Duration>,
    kept: [Kept; 2],
    origin: Value,
    isolation: Option<Isolation>,
    refused: Vec<Refusal>,
}

impl Outcome {
    pub fn with_cleanup(self, cleanup: Result<()>) -> Self {
        Self { exit: with_cleanup(self.exit, cleanup), ..self }
    }

    /// For a fork whose connections tmpl carries.
    pub fn with_refusals(mut self, allow: Vec<String>, refused: Result<Vec<Refusal>>) -> Self {
        self.origin["allow"] = json!(allow);
        self.origin["refused"] = json!(refused.as_ref().ok());
        match refused {
            Ok(refused) => Self { refused, ..self },
            Err(error) => self.with_cleanup(Err(error)),
        }
    }
}

pub fn warn_of_refusals(ui: &Ui, refused: &[Refusal]) {
    let shown = if ui.verbose() { refused.len() } else { SHOWN_REFUSALS };
    refused.iter().take(shown).for_each(|refusal| ui.warn(format!("the fork was refused {refusal}")));
    if refused.len() > shown {
        ui.warn(format!(
            "it was refused {} more, which `--verbose` or `--json` lists",
            refused.len() - shown
        ));
    }
}

/// Says how it went, and returns the exit code.
pub fn report(app: &App, outcome: Result<Outcome>) -> Result<Code> {
    stop_catching();
    let Outcome { exit, timeout, kept, origin, isolation, refused } = match outcome {
        Ok(outcome) => outcome,
        Err(error) if exit_code(&error) != FAILED => return Err(error),
        Err(error) => Outcome {
            exit: Err(error),
            timeout: None,
            kept: Default::default(),
            origin: json!({}),
            isolation: None,
            refused: Vec::new(),
        },
    };
    let code = exit.as_ref().map_or_else(exit_code, |exit| exit.code());
    let timed_out = matches!(exit, Ok(Exit::TimedOut));
    // Whatever else the kernel killed, any other code is the command's own.
    let out_of_memory = matches!(exit, Ok(Exit::OutOfMemory(Exit::KILLED)));
    // The words would wait for ever behind the command's own.
    let is_stuck = timed_out && readiness(std::io::stderr()).is_empty();
    if !is_stuck {
        warn_of_refusals(&app.ui, &refused);
    }
    match &exit {
        _ if is_stuck => {}
        Err(error) => app.ui.error(error),
        _ if timed_out => {
            app.ui.warn(format!("the command timed out after {}", seconds(timeout.unwrap_or_default())))
        }
        _ if out_of_memory => {
            app.ui.warn("the command ran out of memory and was killed; give a larger `--size`")
        }
        _ => {}
    }
    let mut report = json!({
        "exit_code": code,
        "timed_out": timed_out,
        "out_of_memory": out_of_memory,
        "stdout": kept[0].text(),
        "stderr": kept[1].text(),
        "truncated": kept.iter().any(|kept| kept.left_out > 0),
        "isolation": isolation,
    });
    if let (Value::Object(report), Value::Object(origin)) = (&mut report, origin) {
        report.extend(origin.into_iter().chain(exit.err().map(|error| ("error".into(), json!(error)))));
    }
    Ok(app.result(&report, [""; 0]).map_or_else(
        |error| {
            app.ui.error(&error);
            FAILED
        },
        |()| code,
    ))
}

fn exit_code(error: &Error) -> Code {
    match error.kind() {
        Kind::Failed => FAILED,
        Kind::Usage if error.is_lost() => FAILED,
        kind => kind.exit_code(),
    }
}

/// A stream's start, and its end, where a test run has its verdict.
#[derive(Default)]
struct Kept {
    start: Vec<u8>,
    end: VecDeque<u8>,
    left_out: usize,
}

impl Kept {
    fn push(&mut self, bytes: &[u8]) {
        let (start, end) = bytes.split_at(bytes.len().min(KEPT_BYTES / 2 - self.start.len()));
        self.start.extend(start);
        self.end.extend(end);
        self.left_out += self.end.drain(..self.end.len().saturating_sub(KEPT_BYTES / 2)).len();
    }

    fn text(&self) -> String {
        let mark =
            if self.left_out > 0 { format!("\n[{} bytes left out]\n", self.left_out) } else { String::new() };
        let (middle, end) = self.end.as_slices();
        String::from_utf8_lossy(&[&self.start, mark.as_bytes(), middle, end].concat()).into_owned()
    }
}
