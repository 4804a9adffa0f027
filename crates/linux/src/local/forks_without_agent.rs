//! A fork whose init has no agent. Its `Exec` takes a command and three streams, and so can start one for each
//! connection. The program is a sealed file in memory, which nothing in the guest can change.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

use rustix::fs::{MemfdFlags, Mode, SealFlags, fchmod, fcntl_add_seals, memfd_create};
use serde_json::json;
use tmpl_agent::protocol::{Ids, Program, Request};
use tmpl_backend::agent_client::{self, AgentLink};
use tmpl_backend::timeout::within;
use tmpl_base::error::{Context, Result};
use tmpl_base::fs::is_present;
use tmpl_base::target::Arch;
use tmpl_model::guest::INTERNAL_TIMEOUT;

use super::channel::{Channel, silent};
use super::init::setuid_guard;
use super::machine::{Sandbox, channel_to};
use crate::agent_binary::binary;
use crate::agent_in_old_forks;

impl Sandbox {
    pub(super) async fn open_without_agent(&self, mut request: Request) -> Result<tokio::net::UnixStream> {
        let started = async {
            if let Request::Exec(program) = &mut request {
                self.guard_mounts(program).await?;
            }
            self.start_agent("serve-in-child", false).await
        };
        let (channel, stream) = match started.await {
            Ok(started) => started,
            Err(_) if channel_to(&self.work_folder.path).is_err() => return Err(self.lost().await),
            Err(error) => return Err(agent_in_old_forks::refusal(error)),
        };
        // The init kills a command whose channel closes. How this one ends shows on its stream.
        tokio::spawn(async move { channel.answer::<u8>().await.is_ok() });
        agent_client::explained(self, agent_client::send(stream, &request).await).await
    }

    /// What the init would do for a command that it started itself.
    async fn guard_mounts(&self, program: &mut Program) -> Result<()> {
        // It makes this file if it has writable mounts.
        if !is_present(&self.work_folder.path.join(setuid_guard::REPORT))? {
            return Ok(());
        }
        if program.confined {
            // Only the init knows whether they are a group's shared tree, and its own filter shows that.
            let (channel, _) = self.start_agent("probe-setgid", true).await?;
            let (code, _) = within(INTERNAL_TIMEOUT, channel.answer::<u8>(), silent).await?;
            program.filter = setuid_guard::filter(code == 0)?;
        }
        if program.user.is_some() && program.user == self.stand_in {
            program.ids = Some(Ids { uid: 0, gid: 0, groups: None });
        }
        Ok(())
    }

    /// Returns the channel that gives its exit code, and its stdin and stdout.
    async fn start_agent(&self, task: &str, confined: bool) -> Result<(Channel, UnixStream)> {
        let program = sealed(binary(Arch::HOST)?.0).context(|| "cannot put the agent in memory")?;
        let (ours, theirs) = UnixStream::pair().context(|| "cannot make a socket")?;
        // The init passes on no other file, so the program takes the place of stderr.
        let command =
            json!({ "argv": ["/proc/self/fd/2", task], "env": {}, "cwd": "/", "confined": confined });
        let (channel, streams) =
            (channel_to(&self.work_folder.path)?, [theirs.as_fd(), theirs.as_fd(), program.as_fd()]);
        let ((), _) = channel.ask(&json!({ "Exec": command }), &streams).await?;
        Ok((channel, ours))
    }
}

fn sealed(program: &[u8]) -> io::Result<&'static File> {
    static SEALED: OnceLock<File> = OnceLock::new();
    if let Some(file) = SEALED.get() {
        return Ok(file);
    }
    let mut file =
        File::from(memfd_create(agent_in_old_forks::NAME, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.write_all(program)?;
    // A process whose program cannot be read cannot be traced, even when it is confined.
    fchmod(&file, Mode::from_raw_mode(0o111))?;
    fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(SEALED.get_or_init(|| file))
}
