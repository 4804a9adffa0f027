//! Commands in a container: who they run as, and tmpl's own.

use std::time::Duration;

use tokio::sync::mpsc;

use super::machine::Container;
use super::mounts::guard;
use crate::agent::protocol::{Control, Ids, Program};
use crate::backend::{Command, Exit, Input, Io, Machine, Stream, agent};
use crate::error::{Error, Result};
use crate::guest::{self, Script};
use crate::interrupt::wait::LONGEST_WORK;

/// For the first word of a process that has been started.
pub(super) const START_PATIENCE: Duration = Duration::from_secs(120);

impl Container {
    pub(super) fn program(&self, command: &Command, io: &Io) -> Program {
        let mut program = agent::program(command, io);
        let Some(writer) = &self.writer else { return program };
        // Only a person's command has input.
        let asked = io.input.is_some();
        if let Some(name) = writer.stands_in(command.user.as_deref(), asked) {
            program.user = Some(name.to_owned());
            program.ids = Some(Ids { uid: writer.uid, gid: writer.gid, groups: Some(self.groups.clone()) });
        }
        if writer.guarded {
            program.confined |= asked;
            program.filter = guard::filter(program.confined);
        }
        program
    }

    /// Runs a shell line of tmpl's own as root, and returns its output. The user's text goes in `args`.
    pub(super) async fn shell(&self, line: &'static str, args: &[&str]) -> Result<Vec<u8>> {
        self.chore(Script { name: "tmpl", text: line }.argv(args.iter().copied()), None).await
    }

    /// Returns the stdout of one of tmpl's own commands. If it fails, its stderr is the error.
    pub(super) async fn chore(&self, argv: Vec<String>, stdin: Option<Vec<u8>>) -> Result<Vec<u8>> {
        let timeout = Some(LONGEST_WORK);
        let command =
            Command { argv, env: guest::plain_env(), timeout, split_output: true, ..Command::default() };
        let (mut printed, mut complaints) = (Vec::new(), Vec::new());
        let (acknowledge, controls) = mpsc::unbounded_channel();
        let mut keep = |stream, bytes: &[u8]| {
            match stream {
                Stream::Out => printed.extend_from_slice(bytes),
                Stream::Err if complaints.len() < 4096 => complaints.extend_from_slice(bytes),
                Stream::Err => {}
            }
            // Without stdin nothing listens, or needs to.
            _ = acknowledge.send(Control::Taken(stream, bytes.len()));
            Ok(())
        };
        let mut io = Io::capture(&mut keep);
        let program = Program { has_input: stdin.is_some(), ..self.program(&command, &io) };
        if let Some(stdin) = stdin {
            let (feed, bytes) = mpsc::channel(stdin.len() / (64 << 10) + 1);
            // There is room for all of it.
            stdin.chunks(64 << 10).for_each(|chunk| _ = feed.try_send(chunk.to_vec()));
            io.input = Some(Input { bytes, controls });
        }
        match agent::exec(self as &dyn Machine, program, io).await? {
            Exit::Code(0) => Ok(printed),
            exit => Err(Error::failed(format!("a command of tmpl's own exited with {}", exit.code()))
                .detail(String::from_utf8_lossy(&complaints).trim())),
        }
    }
}
