//! What `run` and `exec` share: one command of the user's in a fork.

use std::io::IsTerminal;
use std::time::Duration;

use serde_json::{Value, json};

use super::attach::{Attachment, attach};
use super::ports::{Forwards, Port};
use super::variables::Variables;
use super::{App, Code};
use crate::backend::{Command, Exit, Machine, Stream};
use crate::error::Result;
use crate::interrupt::Listening;
use crate::project::duration;
use crate::secret::Secrets;
use crate::ui::seconds;

const SHELL: &str = "if command -v bash >/dev/null; then exec bash; fi; exec sh";
/// Of each stream, in JSON.
const KEPT_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
pub struct SessionArgs {
    #[command(flatten)]
    variables: Variables,
    /// Open a guest's port on 127.0.0.1 while the command runs
    #[arg(short, long, value_name = "[HOST_PORT:]PORT")]
    publish: Vec<Port>,
    /// Kill the command after this long, and exit 124
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// [default: a shell]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

pub struct Session {
    argv: Vec<String>,
    variables: Secrets,
    forwards: Forwards,
    timeout: Option<Duration>,
}

impl Session {
    /// Finds what is wrong with the call before a machine is needed.
    pub async fn prepare(app: &App, args: SessionArgs) -> Result<Self> {
        Ok(Self {
            variables: args.variables.read(&app.folder()?)?,
            forwards: Forwards::bind(&args.publish).await?,
            argv: args.command,
            timeout: args.timeout,
        })
    }

    /// From here on signals are the command's, so this ends `listening`. `origin` has the report's keys
    /// that say what the machine is a fork of.
    pub async fn run(
        self,
        app: &App,
        machine: &dyn Machine,
        seat: Command,
        mut origin: Value,
        listening: Listening,
    ) -> Result<Code> {
        let urls = app.interrupt.guard(self.forwards.announce(machine, &app.ui)).await?;
        let argv = match self.argv {
            argv if !argv.is_empty() => argv,
            // With nobody to type into a shell, the ports are all that is wanted.
            _ if !urls.is_empty() && !std::io::stdin().is_terminal() => {
                ["sleep", "2147483647"].map(String::from).into()
            }
            _ => ["/bin/sh", "-c", SHELL].map(String::from).into(),
        };
        let mut secrets = seat.secrets.clone();
        secrets.extend(&self.variables);
        let command = Command { argv, secrets, timeout: self.timeout, ..seat };

        let (mut kept, mut cut) = ([Vec::new(), Vec::new()], false);
        let mut keep = |stream: Stream, bytes: &[u8]| {
            let kept: &mut Vec<u8> = &mut kept[usize::from(stream == Stream::Err)];
            let room = bytes.len().min(KEPT_BYTES - kept.len());
            cut |= room < bytes.len();
            kept.extend_from_slice(&bytes[..room]);
        };
        let attachment = Attachment::listen()?;
        drop(listening);
        let exit = tokio::select! {
            exit = attach(attachment, &app.ui, machine, command, app.globals.json.then_some(&mut keep)) => exit?,
            error = self.forwards.serve(machine, &app.ui) => return Err(error),
        };
        let code = match exit {
            Exit::Code(code) => code,
            Exit::TimedOut => {
                app.ui.warn(format!(
                    "the command timed out after {}",
                    seconds(self.timeout.unwrap_or_default())
                ));
                124
            }
            Exit::OutOfMemory => {
                app.ui.warn("the command was killed for want of memory; give a larger `--size`");
                137
            }
        };
        let [stdout, stderr] = kept.each_ref().map(|bytes| String::from_utf8_lossy(bytes));
        let mut report = json!({
            "exit_code": code,
            "timed_out": exit == Exit::TimedOut,
            "out_of_memory": exit == Exit::OutOfMemory,
            "stdout": stdout,
            "stderr": stderr,
            "truncated": cut,
            "isolation": machine.isolation(),
        });
        if let Some((report, origin)) = report.as_object_mut().zip(origin.as_object_mut()) {
            report.append(origin);
        }
        app.result(&report, [""; 0]).map(|()| code)
    }
}
