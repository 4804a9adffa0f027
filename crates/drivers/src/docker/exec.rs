//! Commands in a container: who they run as, and tmpl's own.

use std::time::Duration;

use tmpl_agent::protocol::{Ids, Program};
use tmpl_backend::{Command, Exit, Io, Machine, agent_client};
use tmpl_base::error::{Error, Result};
use tmpl_base::wait::LONGEST_WORK;

use super::machine::Container;
use super::mounts::setuid_guard;

/// For the first word of a process that has been started.
pub(super) const START_TIMEOUT: Duration = Duration::from_secs(120);

impl Container {
    pub(super) fn program(&self, command: &Command, io: &Io) -> Program {
        let mut program = agent_client::program(command, io);
        let Some(writer) = &self.writer else { return program };
        // Only a person's command has input.
        let asked = io.input.is_some();
        if let Some(name) = writer.stands_in(command.user.as_deref(), asked) {
            program.user = Some(name.to_owned());
            program.ids = Some(Ids { uid: writer.uid, gid: writer.gid, groups: Some(self.groups.clone()) });
        }
        if writer.guarded {
            program.confined |= asked;
            program.filter = setuid_guard::filter(program.confined);
        }
        program
    }

    /// Runs one of tmpl's own commands as root. If it fails, its output is the error.
    pub(super) async fn run_internal(&self, argv: Vec<String>) -> Result<()> {
        let command = Command { timeout: Some(LONGEST_WORK), ..Command::internal(argv) };
        match <dyn Machine>::capture(self, &command).await? {
            (Exit::Code(0), _) => Ok(()),
            (exit, printed) => {
                Err(Error::failed(format!("a command of tmpl's own exited with {}", exit.code()))
                    .detail(console::truncate_str(printed.trim(), 4096, "…")))
            }
        }
    }
}
