//! A fork whose guest speaks the protocol from before the agent. Its `Put` installs today's program, its `Exec`
//! starts that for each connection and gives its output in frames, and its `Feed` takes its stdin.

use std::io;

use serde_json::{Value, json};
use tar::{EntryType, Header};
use tmpl_agent::protocol::{self, DATA, HEADER, Request};
use tmpl_agent::{Cause, Failure, Reply};
use tmpl_backend::agent_client::{self, AgentLink};
use tmpl_backend::timeout::within;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::target::Arch;
use tmpl_linux::agent_binary::binary;
use tmpl_linux::agent_in_old_forks;
use tmpl_model::guest::INTERNAL_TIMEOUT;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::machine::Guest;

impl Guest {
    pub(super) async fn open_without_agent(&self, request: Request) -> Result<UnixStream> {
        // This one has not changed.
        if let Request::Connect(_) = request {
            return self.open_stream(json!(request)).await;
        }
        let path = agent_in_old_forks::once(&self.process.work_folder.path, "/dev", async |folder| {
            self.install(folder).await
        })
        .await?;
        let stream = within(INTERNAL_TIMEOUT, self.start_agent(&path), agent_client::silent).await?;
        agent_client::explained(self, agent_client::send(stream, &request).await).await
    }

    /// One entry at a time, since a folder gets its owner only at the end of its tar.
    async fn install(&self, folder: &str) -> Result<()> {
        let entries: [(&str, _, _, _, &[u8]); 3] = [
            ("/", "dev", EntryType::Directory, 0o755, &[]),
            ("/dev", folder, EntryType::Directory, 0o700, &[]),
            (
                &format!("/dev/{folder}"),
                agent_in_old_forks::NAME,
                EntryType::Regular,
                0o555,
                binary(Arch::HOST)?.0,
            ),
        ];
        for (parent, name, kind, mode, bytes) in entries {
            let tar = tar_of(name, kind, mode, bytes).context(|| "cannot pack the guest's agent")?;
            let mut stream = self.open_stream(json!({ "Put": parent })).await?;
            // If this fails, the answer says why.
            _ = stream.write_all(&tar).await;
            self.unless_refused::<()>(agent_client::receive(&mut stream).await).await?;
        }
        Ok(())
    }

    async fn start_agent(&self, path: &str) -> Result<std::os::unix::net::UnixStream> {
        let command = json!({ "argv": [path, "serve-in-child"], "env": {}, "cwd": "/", "confined": false });
        // The flags keep stderr apart, and await a `Feed`.
        let mut output = self.open_stream(json!({ "Exec": [command, true, true] })).await?;
        let pid: Option<i32> = self.unless_refused(agent_client::receive(&mut output).await).await?;
        let pid = pid
            .ok_or_else(|| agent_in_old_forks::refusal(Error::failed(format!("{path} cannot be started"))))?;
        join(self.open_stream(json!({ "Feed": pid })).await?, output).context(|| "cannot make a socket")
    }

    async fn open_stream(&self, request: Value) -> Result<UnixStream> {
        match self.process.open(&request).await {
            Ok(stream) => Ok(stream),
            Err(_) => Err(self.lost().await),
        }
    }

    async fn unless_refused<T>(&self, answer: Reply<T>) -> Result<T> {
        match answer {
            Err(Failure { cause: Cause::Disconnected, .. }) => Err(self.lost().await),
            other => other.map_err(|failure| agent_in_old_forks::refusal(failure.into())),
        }
    }
}

fn tar_of(name: &str, kind: EntryType, mode: u32, bytes: &[u8]) -> io::Result<Vec<u8>> {
    let (mut tar, mut header) = (tar::Builder::new(Vec::new()), Header::new_gnu());
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(agent_in_old_forks::OWNER);
    header.set_gid(0);
    header.set_mtime(0);
    header.set_size(bytes.len() as u64);
    tar.append_data(&mut header, name, bytes)?;
    tar.into_inner()
}

/// Makes one socket of a command's two streams.
fn join(mut stdin: UnixStream, mut output: UnixStream) -> io::Result<std::os::unix::net::UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let (mut reader, mut writer) = theirs.into_split();
    let inward = async move {
        // A command that no longer reads has ended, which its output shows.
        _ = tokio::io::copy_buf(&mut tokio::io::BufReader::with_capacity(1 << 18, &mut reader), &mut stdin)
            .await;
        drop(stdin);
        std::future::pending().await
    };
    // The stream closes after the command's end.
    let outward = async move {
        let mut header = [0; HEADER];
        while output.read_exact(&mut header).await.is_ok() {
            let (tag, length) = protocol::parse(header)?;
            let mut body = vec![0; length];
            output.read_exact(&mut body).await?;
            if tag == DATA {
                writer.write_all(&body).await?;
            }
        }
        io::Result::Ok(())
    };
    tokio::spawn(async {
        tokio::select! {
            () = inward => {}
            _ = outward => {}
        }
    });
    ours.into_std()
}
