//! A running QEMU, seen from tmpl: requests to its agent and its monitor, its end, and why it ended.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tmpl_agent::Reply;
use tmpl_agent::protocol::{self, HEADER, MESSAGE};
use tmpl_backend::agent_client;
use tmpl_backend::secret::Secrets;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::if_present;
use tmpl_base::ui::seconds;
use tmpl_linux::local::shared::Channel as Control;
use tmpl_linux::socket::at_socket;
use tmpl_linux::store::WorkFolder;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

use super::guest_protocol::Request;
use super::supervisor::{self, Ending, QemuCommand, SupervisorRequest};

pub const CONSOLE: &str = "console.log";
pub const STREAMS: &str = "streams";
const END: &str = "end";
const KEPT_CONSOLE: u64 = 4 << 20;
const SHOWN_LINES: usize = 15;

pub struct Process {
    pub work_folder: WorkFolder,
    /// Absent if another run of tmpl started it, and once it has ended.
    supervisor: Option<(Child, Control)>,
    ours: bool,
    /// What commands were given, which the console may have shown.
    pub secrets: std::cell::RefCell<Secrets>,
}

/// Takes the frames that come before an answer.
pub type Sink<'a> = &'a mut dyn FnMut(u8, &[u8]) -> Result<()>;

impl Process {
    pub fn new(work_folder: WorkFolder, ours: bool) -> Self {
        Self { work_folder, supervisor: None, ours, secrets: Default::default() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.work_folder.path.join(name)
    }

    /// `held` stay open for as long as QEMU runs.
    pub fn start(&mut self, qemu_command: &QemuCommand, held: &[File]) -> Result<()> {
        let folder = &self.work_folder.path;
        let start = || -> io::Result<_> {
            supervisor::reserve(folder)?;
            let streams = at_socket(folder, STREAMS, UnixListener::bind)?;
            let end = at_socket(folder, END, UnixListener::bind)?;
            let (ours, theirs) = UnixStream::pair()?;
            let mut command = Command::new("/proc/self/exe");
            command.arg0(supervisor::NAME).env_clear().current_dir(folder).stdin(OwnedFd::from(theirs));
            let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            let mut files = vec![streams.as_fd(), end.as_fd(), self.work_folder.lock.as_fd()];
            files.extend(held.iter().map(AsFd::as_fd));
            let control = Control(ours);
            control.send(qemu_command, &files).map(|()| (child, control))
        };
        self.supervisor = Some(start().context(|| format!("cannot start QEMU in {}", folder.display()))?);
        Ok(())
    }

    /// Returns once QEMU has ended. Nothing that the guest has not written is kept.
    pub async fn stop(&mut self) -> Result<()> {
        let doing = || "cannot end QEMU";
        // This fails only if it has ended already.
        _ = at_socket(&self.work_folder.path, END, UnixStream::connect);
        if let Some((mut child, _)) = self.supervisor.take() {
            child.wait().await.context(doing)?;
        }
        let ended = async {
            while !self.ours && !self.work_folder.take_over()? {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            Ok(())
        };
        tokio::time::timeout(Duration::from_secs(60), ended).await.context(doing)?
    }

    pub async fn ask_supervisor(
        &self,
        ask_supervisor: &SupervisorRequest,
        files: &[BorrowedFd<'_>],
    ) -> Result<Value> {
        let (_, control) = self.supervisor.as_ref().ok_or_else(|| Error::failed("the machine has ended"))?;
        match control.ask(ask_supervisor, files).await {
            Ok((answer, _)) => Ok(answer),
            Err(error) => Err(self.ending().map_or(error, |ending| self.explain(Some(ending)))),
        }
    }

    pub async fn monitor(&self, command: &str, arguments: Value) -> Result<Value> {
        self.ask_supervisor(
            &SupervisorRequest::Monitor(json!({ "execute": command, "arguments": arguments })),
            &[],
        )
        .await
    }

    /// Opens a stream to the agent with this request.
    pub async fn open(&self, request: &impl serde::Serialize) -> Result<tokio::net::UnixStream> {
        let stream =
            at_socket(&self.work_folder.path, STREAMS, UnixStream::connect).map_err(|_| self.lost())?;
        agent_client::send(stream, request).await.map_err(|_| self.lost())
    }

    pub async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.answer(&mut self.open(request).await?, &mut |_, _| Ok(())).await
    }

    pub async fn answer<T: DeserializeOwned>(
        &self,
        stream: &mut (impl AsyncRead + Unpin),
        sink: Sink<'_>,
    ) -> Result<T> {
        loop {
            let mut header = [0; HEADER];
            stream.read_exact(&mut header).await.map_err(|_| self.lost())?;
            let (tag, length) = protocol::parse(header).context(|| "the guest answered nonsense")?;
            let mut body = vec![0; length];
            stream.read_exact(&mut body).await.map_err(|_| self.lost())?;
            if tag == MESSAGE {
                let reply: Reply<T> =
                    serde_json::from_slice(&body).context(|| "the guest answered nonsense")?;
                return reply.map_err(Error::from);
            }
            sink(tag, &body)?;
        }
    }

    /// The end of what the guest has written to its console.
    pub fn console(&self) -> Result<String> {
        let read = || -> io::Result<Vec<u8>> {
            let (mut file, mut bytes) = (File::open(self.path(CONSOLE))?, Vec::new());
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(KEPT_CONSOLE)))?;
            file.read_to_end(&mut bytes).map(|_| bytes)
        };
        let bytes = if_present(read()).context(|| "cannot read the guest's console")?.unwrap_or_default();
        let mut redactor = self.secrets.borrow().redactor();
        let text = [redactor.push(&bytes), redactor.finish()].concat();
        Ok(console::strip_ansi_codes(&String::from_utf8_lossy(&text)).replace('\r', ""))
    }

    pub fn with_console(&self, error: Error) -> Error {
        match self.console() {
            Ok(text) if text.trim().is_empty() => error.detail("its console is empty"),
            Ok(text) => quote(error.detail("its console ends:"), &text),
            Err(unread) => error.detail(unread.to_string()),
        }
    }

    /// The error for a stream that ended too soon. The supervisor closes none before it has written the ending.
    pub fn lost(&self) -> Error {
        // The file is there from the start, so only `tmpl rm` can have taken it.
        self.explain(
            self.ending().or_else(|| (!self.path(supervisor::ENDING).exists()).then_some(Ending::Asked)),
        )
    }

    fn ending(&self) -> Option<Ending> {
        serde_json::from_slice(&fs::read(self.path(supervisor::ENDING)).ok()?).ok()
    }

    fn explain(&self, ending: Option<Ending>) -> Error {
        let error = match ending {
            None => Error::failed("the machine ended unexpectedly"),
            Some(Ending::Asked) => return Error::failed("the fork was removed"),
            Some(Ending::Broken(why)) => Error::failed(format!("QEMU could not be run or reached: {why}")),
            // The signal comes when memory that is a file cannot be given a block.
            Some(Ending::Disk { full: true, .. } | Ending::Killed(libc::SIGBUS)) => {
                return disk_full(&self.work_folder.path);
            }
            Some(Ending::Disk { reason, .. }) => {
                return Error::failed(format!("QEMU cannot read or write the guest's disk: {reason}"))
                    .hint("if a layer is damaged, `tmpl build --force` makes it again");
            }
            Some(Ending::Killed(signal)) => {
                return Error::failed(format!("QEMU was killed by signal {signal}"))
                    .hint("see `dmesg` for a kill by the kernel; if the host's memory ran out, give a smaller `--size`");
            }
            Some(Ending::Silent(ticks)) => Error::failed(format!(
                "the guest hung: it was silent for {}",
                seconds(Duration::from_secs(ticks))
            ))
            .hint("if it is only slow, raise `silence_timeout` under [qemu]"),
            Some(Ending::Exited(code)) => {
                let complaints = fs::read_to_string(self.path(supervisor::COMPLAINTS)).unwrap_or_default();
                let console = self.console().unwrap_or_default();
                let panic = console.lines().find_map(|line| line.split_once("Kernel panic - not syncing: "));
                match panic {
                    Some((_, why)) => Error::failed(format!("the guest's kernel panicked: {why}")),
                    None if code == 0 && !complaints.contains("terminating on signal") => {
                        Error::failed("the guest shut down or rebooted")
                    }
                    None => {
                        return quote(
                            Error::failed(format!("QEMU ended with exit code {code}")),
                            &complaints,
                        );
                    }
                }
            }
        };
        self.with_console(error)
    }
}

pub fn disk_full(folder: &Path) -> Error {
    Error::failed("the host's disk is full, so the guest was stopped and its work was not kept").hint(
        format!("free some space for {}, as with `tmpl gc`", folder.parent().unwrap_or(folder).display()),
    )
}

pub fn quote(error: Error, text: &str) -> Error {
    // A panic's registers and call trace would push out what led to it.
    let end =
        text.find("Kernel panic - ").map(|at| text[at..].find('\n').map_or(text.len(), |line| at + line));
    let lines: Vec<_> =
        text[..end.unwrap_or(text.len())].lines().filter(|line| !line.trim().is_empty()).collect();
    let last = lines[lines.len().saturating_sub(SHOWN_LINES)..].iter();
    last.fold(error, |error, line| error.detail(format!("│ {}", console::truncate_str(line, 400, "…"))))
}
