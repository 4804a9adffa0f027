//! The guest agent in a sandbox. Each connection is one command of boat's, and the first installs the program.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tmpl_agent::protocol::Request;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::random::random_id;
use tmpl_base::target::Arch;
use tmpl_linux::agent_binary::binary;
use tmpl_model::guest::{boat, quote};
use tokio::net::UnixStream;

use super::agent_transport::Tunnel;
use super::detached_command::as_root;
use super::exec::Shell;

/// bash puts a longer here-string in a file.
const LONGEST_INLINE: usize = 60_000;
/// The seconds without a heartbeat after which the agent gives up: more than an outage that tmpl sits out.
const SILENCE: u32 = 60;
/// In a sandbox that ends with its run, it need never do so.
const LEASED_SILENCE: u32 = u32::MAX;

pub struct Agent {
    shell: Rc<Shell>,
    /// Only the sandbox can tell for sure: it loses the program when it reboots or is resumed.
    pub may_be_installed: Cell<bool>,
    /// Whether a request may hold a secret, which must not be in a command's text.
    pub has_secrets: Cell<bool>,
    pub is_leased: Cell<bool>,
    failure: Rc<RefCell<Option<Error>>>,
}

impl Agent {
    pub fn new(shell: Rc<Shell>) -> Self {
        let (has_secrets, is_leased, failure) = Default::default();
        Self { shell, may_be_installed: true.into(), has_secrets, is_leased, failure }
    }

    pub async fn open(&self, request: &Request) -> Result<UnixStream> {
        let doing = || "cannot connect to the guest's agent";
        let text = serde_json::to_string(request).context(doing)?;
        let (program, _) = binary(Arch::Amd64)?;
        let (shell, mut tunnel) = (&self.shell, Tunnel::new(self.shell.clone())?);
        // A request in the command's text saves two calls, and needs no room on the disk. It is no argument,
        // which `pkill -f` would match.
        let mut stdin = format!(" <<<{}", quote(&text));
        if self.has_secrets.get() || stdin.len() > LONGEST_INLINE {
            stdin.clear();
            shell.upload(&tunnel.spool.request(), text).await?;
        }
        let silence = if self.is_leased.get() { LEASED_SILENCE } else { SILENCE }.to_string();
        let argv = boat::AGENT.argv([Digest::of(program).to_string(), tunnel.spool.0.clone(), silence]);
        let mut installs = !self.may_be_installed.get();
        let prefix = if matches!(request, Request::Exec(_)) { shell.network_prefix() } else { &[] };
        loop {
            if installs {
                shell.upload(&format!("{}.agent", tunnel.spool.0), program).await?;
            }
            let tag = random_id(16)?;
            match tunnel.begin(shell.send(&(as_root(&tag, prefix, &argv) + &stdin), &tag).await?).await? {
                true => break,
                false if !installs => installs = true,
                false => {
                    let message = format!("the guest agent vanished from /tmp in sandbox {}", shell.id);
                    return Err(Error::failed(message).hint("try again"));
                }
            }
        }
        self.may_be_installed.set(true);

        let ((near, mut far), failure) = (UnixStream::pair().context(doing)?, self.failure.clone());
        tokio::task::spawn_local(async move {
            if let Err(error) = tunnel.carry(&mut far).await {
                failure.replace(Some(error));
            }
        });
        Ok(near)
    }

    /// Why a connection ended too soon.
    pub fn failure(&self) -> Error {
        self.failure.take().unwrap_or_else(|| Error::failed("the guest's agent ended too soon"))
    }
}
