//! Carries one connection to the guest agent through boat's API, as `tmpl_agent::file_transport` lays down.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tmpl_agent::file_transport::{DISK_FULL, HEARTBEAT, Line, PIECE, Spool};
use tmpl_backend::Exit;
use tmpl_backend::interrupt::Interrupt;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::random::random_id;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::api::{Api, PollBackoff};
use super::detached_command::Process;
use super::exec::Shell;

/// What comes within this time of the last bytes goes in the same piece.
const GATHERING: Duration = Duration::from_millis(10);
const HANG_UP_TIMEOUT: Duration = Duration::from_secs(5);
/// Far more than the agent prints. It is the guest's, and may have been replaced.
const LONGEST_LINE: usize = 4 << 20;

pub struct Tunnel {
    shell: Rc<Shell>,
    pub spool: Spool,
    log: Log,
}

/// What the agent has printed.
#[derive(Default)]
struct Log {
    process: Process,
    /// The start of a line.
    held: String,
    lines: VecDeque<Line>,
    is_ready: bool,
    /// The start of stderr, which explains an agent that did not run.
    complaints: String,
    /// Whether the agent has said its last, or has exited.
    is_over: bool,
    exit: Option<Result<Exit>>,
}

impl Tunnel {
    pub fn new(shell: Rc<Shell>) -> Result<Self> {
        let spool = Spool(format!("/tmp/.tmpl-spool-{}", random_id(16)?));
        Ok(Self { shell, spool, log: Log { is_over: true, ..Log::default() } })
    }

    /// Waits for the agent that this process starts. Returns whether it is installed.
    pub async fn begin(&mut self, process: Process) -> Result<bool> {
        self.log = Log { process, ..Log::default() };
        self.log.await_lines(&self.shell, &Notify::new()).await?;
        self.log.lines.pop_front();
        self.log.is_over |= !self.log.is_ready;
        Ok(self.log.is_ready)
    }

    /// Until either side hangs up.
    pub async fn carry(mut self, stream: &mut UnixStream) -> Result<()> {
        let (Self { shell, spool, log }, (reader, writer), sent) = (&mut self, stream.split(), Notify::new());
        tokio::select! {
            ended = send(shell, spool, reader, &sent) => ended,
            ended = receive(shell, spool, log, writer, &sent) => ended,
            never = beat(shell, spool) => match never {},
        }
    }
}

/// The agent kills its command or undoes its copy. Without this word it does so a minute later.
impl Drop for Tunnel {
    fn drop(&mut self) {
        if self.log.is_over {
            return;
        }
        let (ui, path) = (&self.shell.account.context.ui, self.shell.path("files"));
        let (body, doing) = (json!({ "path": self.spool.hang_up(), "content": "" }), || "cannot hang up");
        // After Ctrl-C nothing drives this thread's runtime, or the connections that belong to it.
        let hang_up = || -> Result<()> {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().context(doing)?;
            let call =
                async { Ok(Api::from_env(ui, &Interrupt::default())?.put(&path, &body).done().await?) };
            let called = runtime.block_on(async { timeout(HANG_UP_TIMEOUT, call).await });
            runtime.shutdown_background();
            called.context(doing)?
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, hang_up).context(doing);
            if let Ok(Err(error)) = thread.map_or_else(|error| Ok(Err(error)), |thread| thread.join()) {
                ui.detail(format!("  the guest's agent was not told to stop: {error}"));
            }
        });
    }
}

async fn send(shell: &Shell, spool: &Spool, mut reader: ReadHalf<'_>, sent: &Notify) -> Result<()> {
    for index in 0.. {
        let (mut piece, mut reader) = (Vec::new(), (&mut reader).take(PIECE as u64));
        while reader.limit() > 0 {
            let wait = if piece.is_empty() { Duration::MAX } else { GATHERING };
            match timeout(wait, reader.read_buf(&mut piece)).await {
                Ok(Ok(1..)) => {}
                Ok(_) => return Ok(()),
                Err(_) => break,
            }
        }
        shell.upload(&spool.inward(index), piece).await?;
        sent.notify_one();
    }
    Ok(())
}

async fn receive(
    shell: &Shell,
    spool: &Spool,
    log: &mut Log,
    mut writer: WriteHalf<'_>,
    sent: &Notify,
) -> Result<()> {
    let mut index = 0;
    loop {
        log.await_lines(shell, sent).await?;
        while let Some(line) = log.lines.pop_front() {
            let bytes = match line {
                Line::Bytes(text) => BASE64_STANDARD.decode(text).map_err(|_| nonsense())?,
                Line::Piece => {
                    let path = spool.outward(index);
                    let piece = shell.download(&path, PIECE).await?;
                    shell.remove(&path).await?;
                    index += 1;
                    piece
                }
                Line::End => {
                    log.is_over = true;
                    return Ok(());
                }
                Line::Failed(failure) => {
                    log.is_over = true;
                    return Err(failure.into());
                }
                Line::Ready | Line::NotInstalled => return Err(nonsense()),
            };
            // The caller may leave as soon as it has these.
            log.is_over |= matches!(log.lines.front(), Some(Line::End));
            if writer.write_all(&bytes).await.is_err() {
                return Ok(());
            }
        }
    }
}

async fn beat(shell: &Shell, spool: &Spool) -> Infallible {
    loop {
        tokio::time::sleep(HEARTBEAT).await;
        if let Err(error) = shell.upload(&spool.heartbeat(), "").await {
            // More follow, and if the agent does give up it says so.
            shell.account.context.ui.detail(format!("  a heartbeat was not sent: {error}"));
        }
    }
}

impl Log {
    /// An answer is likely soon after something was `sent`.
    async fn await_lines(&mut self, shell: &Shell, sent: &Notify) -> Result<()> {
        let mut pace = PollBackoff::new();
        let mut has_more = self.process.has_more();
        while self.lines.is_empty() {
            if let Some(exit) = self.exit.clone() {
                self.is_over = true;
                return Err(self.ended_early(exit?));
            } else if !std::mem::take(&mut has_more) {
                tokio::select! {
                    () = pace.pause() => {}
                    () = sent.notified() => pace = PollBackoff::new(),
                }
            }
            let news = shell.poll(&mut self.process).await?;
            if self.complaints.len() < 2000 {
                self.complaints.extend(news.stderr.chars().take(2000));
            }
            self.read(&news.stdout)?;
            (self.exit, has_more) = (news.exit, self.process.has_more());
        }
        Ok(())
    }

    fn read(&mut self, text: &str) -> Result<()> {
        self.held += text;
        let whole: String = self.held.drain(..self.held.rfind('\n').map_or(0, |end| end + 1)).collect();
        for line in whole.lines().map(serde_json::from_str) {
            match line {
                Ok(line) if self.is_ready => self.lines.push_back(line),
                Err(_) if self.is_ready => return Err(nonsense()),
                Ok(line @ (Line::Ready | Line::NotInstalled)) => {
                    self.is_ready = matches!(line, Line::Ready);
                    self.lines.push_back(line);
                }
                // A profile's.
                _ => {}
            }
        }
        if self.held.len() > LONGEST_LINE { Err(nonsense()) } else { Ok(()) }
    }

    fn ended_early(&self, exit: Exit) -> Error {
        let said =
            self.complaints.lines().filter(|line| !line.trim().is_empty()).collect::<Vec<_>>().join("; ");
        match exit {
            Exit::Code(DISK_FULL) => Error::failed(
                "boat cannot keep the output in the guest's /home/user: No space left on device",
            )
            .hint("free some space there; a command that does so still runs"),
            Exit::OutOfMemory(_) => Error::failed("the guest's agent ran out of memory and was killed")
                .hint("give a larger `--size`"),
            _ if said.is_empty() => {
                Error::failed(format!("the guest's agent ended too soon, with exit code {}", exit.code()))
            }
            _ => Error::failed(format!("the guest's agent failed: {said}")),
        }
    }
}

fn nonsense() -> Error {
    Error::failed("the guest's agent answered nonsense")
}
