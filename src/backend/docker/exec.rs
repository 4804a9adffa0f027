//! One command in a container: its environment, its streams, its signals and its end.

use std::future::pending;
use std::pin::Pin;
use std::time::Duration;

use bollard::container::LogOutput;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use bollard::query_parameters::ResizeExecOptions;
use futures_util::StreamExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use super::confine::{self, guard};
use super::engine::if_found;
use super::machine::Container;
use crate::backend::{Command, Exit, Input, Io, Stream, Window};
use crate::error::{Context, Error, Result};
use crate::guest::{self, Script};
use crate::interrupt::wait::{LONGEST_WORK, within};
use crate::plan::CONFIGURED;

const WRAPPER: Script = Script { name: "tmpl", text: include_str!("exec.sh") };
const UNSET: Script = Script { name: "tmpl", text: r#"unset $1; shift; exec "$@""# };
/// Docker always watches a terminal for keys that detach it. Nobody types these.
const DETACH_KEYS: &str = "ctrl-^,ctrl-_,ctrl-],ctrl-^,ctrl-_,ctrl-]";
/// For the first word of a process that has been started.
pub(super) const START_PATIENCE: Duration = Duration::from_secs(120);
const SIGNAL_PATIENCE: Duration = Duration::from_secs(30);
const SILENCE: Duration = Duration::from_secs(5);

pub type Output = Pin<Box<dyn futures_util::Stream<Item = Result<LogOutput, bollard::errors::Error>> + Send>>;
pub type Stdin = Pin<Box<dyn AsyncWrite + Send>>;

/// A process that has been started.
pub struct Process {
    pub id: String,
    pub output: Output,
    pub stdin: Stdin,
}

impl Container {
    /// Starts one of tmpl's own commands, as root.
    pub(super) async fn spawn(&self, argv: Vec<String>) -> Result<Process> {
        let plain = guest::plain_env();
        let env = plain.iter().map(|(name, value)| format!("{name}={value}")).collect();
        // Docker adds the template's variables, and one such as TAR_OPTIONS would steer the command.
        let unwanted = self.inherited.iter().filter(|name| !plain.contains_key(*name) && *name != CONFIGURED);
        let argv = match Vec::from_iter(unwanted.map(String::as_str)).join(" ") {
            names if names.is_empty() => argv,
            names => UNSET.argv([names].into_iter().chain(argv)),
        };
        self.launch(ExecConfig {
            cmd: Some(argv),
            env: Some(env),
            user: Some("0".into()),
            ..Default::default()
        })
        .await
    }

    async fn launch(&self, config: ExecConfig) -> Result<Process> {
        let engine = &self.site.engine;
        let filter = self.is_guarded().then(|| guard::NO_SETUID.to_owned());
        let config = ExecConfig {
            cmd: Some(filter.into_iter().chain(config.cmd.into_iter().flatten()).collect()),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            working_dir: Some("/".into()),
            detach_keys: Some(DETACH_KEYS.into()),
            ..config
        };
        let cannot = engine.cannot("run a command");
        let id = engine.api.create_exec(&self.name, config).await.map_err(&cannot)?.id;
        // Even a terminal's output is asked for in frames, since bollard takes some raw bytes for one.
        let options = StartExecOptions { detach: false, tty: false, output_capacity: Some(1 << 16) };
        match engine.api.start_exec(&id, Some(options)).await.map_err(&cannot)? {
            StartExecResults::Attached { output, input } => Ok(Process { id, output, stdin: input }),
            StartExecResults::Detached => Err(Error::failed("Docker did not attach to the command")),
        }
    }

    /// Runs a shell line of tmpl's own as root, and returns its output. The user's text goes in `args`.
    pub(super) async fn shell(&self, line: &'static str, args: &[&str]) -> Result<Vec<u8>> {
        let process = self.spawn(Script { name: "tmpl", text: line }.argv(args.iter().copied())).await?;
        let mut printed = Vec::new();
        self.finish(&process.id, process.output, &mut |bytes| {
            let _: () = printed.extend_from_slice(bytes);
            Ok(())
        })
        .await?;
        Ok(printed)
    }

    /// Passes on the stdout of one of tmpl's own commands. If it fails, its stderr is the error.
    pub(super) async fn finish(
        &self,
        id: &str,
        mut output: Output,
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut complaints = Vec::new();
        let ended = async {
            while let Some((stream, bytes)) = self.next(&mut output).await? {
                match stream {
                    Stream::Out => sink(&bytes)?,
                    Stream::Err if complaints.len() < 4096 => complaints.extend_from_slice(&bytes),
                    Stream::Err => {}
                }
            }
            self.code(id).await
        };
        match within(LONGEST_WORK, ended, stuck_shell).await? {
            0 => Ok(()),
            code => Err(Error::failed(format!("a command of tmpl's own exited with {code}"))
                .detail(String::from_utf8_lossy(&complaints).trim())),
        }
    }

    pub(super) async fn run(&self, command: &Command, Io { output: sink, input }: Io<'_>) -> Result<Exit> {
        // Only a person's command has input.
        let config = self.configure(command, input.is_some());
        let Process { id, mut output, mut stdin } = self.launch(config).await?;
        let (pid, early) = within(START_PATIENCE, self.greeting(command, &mut output), stuck_shell).await?;
        let secrets = command
            .secrets
            .expose()
            .map(|(name, value)| format!("{name}={}\n", value.replace('\\', r"\\").replace('\n', r"\n")));
        if let Some(window) = command.terminal {
            self.resize(&id, window).await;
        }
        if command.terminal.is_none() || !command.secrets.is_empty() {
            let lines = secrets.collect::<String>() + "\n";
            stdin.write_all(lines.as_bytes()).await.context(|| "cannot talk to the command")?;
        }
        let feeding = async {
            match input {
                Some(Input { bytes, signals, windows }) => {
                    let close = command.terminal.is_none();
                    tokio::join!(feed(&mut stdin, bytes, close), self.steer(&id, pid, signals, windows));
                }
                // If this fails the command has ended already.
                None if command.terminal.is_none() => drop(stdin.shutdown().await),
                None => {}
            }
            pending().await
        };
        let reading = async {
            early.into_iter().try_for_each(|(stream, bytes)| sink(stream, &bytes))?;
            while let Some((stream, bytes)) = self.next(&mut output).await? {
                sink(stream, &bytes)?;
                // A flood of output must not starve Ctrl-C or the timeout.
                tokio::task::coop::consume_budget().await;
            }
            self.code(&id).await.map(Exit::Code)
        };
        let deadline = tokio::time::sleep(command.timeout.unwrap_or(Duration::MAX));
        let exit = tokio::select! {
            exit = reading => exit,
            exit = feeding => exit,
            () = deadline => Ok(Exit::TimedOut),
        };
        if !matches!(exit, Ok(Exit::Code(_))) {
            drop(output);
            self.signal(pid, "KILL").await;
        }
        exit
    }

    fn is_guarded(&self) -> bool {
        self.writer.as_ref().is_some_and(|writer| writer.guarded)
    }

    fn configure(&self, command: &Command, asked: bool) -> ExecConfig {
        let user = command.user.as_deref().unwrap_or("root");
        let inherited =
            self.inherited.iter().map(String::as_str).chain(["HOME", "HOSTNAME", "TERM", "container"]);
        let unset: Vec<_> = inherited.filter(|name| !command.env.contains_key(*name)).collect();
        let streams = match command.terminal {
            Some(_) if command.secrets.is_empty() => "terminal",
            Some(_) => "terminal-with-secrets",
            None if command.split_output => "split",
            None => "merged",
        };
        let stand_in = self.writer.as_ref().and_then(|it| Some((it.stands_in(Some(user), asked)?, it.ids())));
        // A base need not list root.
        let own = || if user == "root" { "0" } else { user }.to_owned();
        let (name, ids) = stand_in.unwrap_or_else(|| (user.split(':').next().unwrap_or(user), own()));
        let wrapper = WRAPPER.argv([name, command.cwd.as_deref().unwrap_or("/"), &unset.join(" "), streams]);
        let confine: &[&str] = match self.is_guarded() {
            true if asked || command.confined => &[guard::NO_SETID, guard::CONFINE],
            false if command.confined => &[confine::PATH],
            _ => &[],
        };
        let confine = confine.iter().map(|&program| program.to_owned());
        ExecConfig {
            cmd: Some(confine.chain(wrapper).chain(command.argv.iter().cloned()).collect()),
            env: Some(command.env.iter().map(|(name, value)| format!("{name}={value}")).collect()),
            user: Some(ids),
            tty: Some(command.terminal.is_some()),
            ..Default::default()
        }
    }

    /// Reads the wrapper's first line. Returns the process id, and the output that came with it.
    async fn greeting(
        &self,
        command: &Command,
        output: &mut Output,
    ) -> Result<(u32, Vec<(Stream, Vec<u8>)>)> {
        let (mut line, mut early) = (Vec::new(), Vec::new());
        while let Some((stream, bytes)) = self.next(output).await? {
            if stream == Stream::Err {
                early.push((stream, bytes.to_vec()));
                continue;
            }
            line.extend_from_slice(&bytes);
            let Some(end) = line.iter().position(|&byte| byte == b'\n') else { continue };
            if let Some(Ok(pid)) =
                String::from_utf8_lossy(&line[..end]).trim().strip_prefix("pid ").map(str::parse)
            {
                early.extend((end + 1 < line.len()).then(|| (Stream::Out, line.split_off(end + 1))));
                return Ok((pid, early));
            }
        }
        line.extend(early.into_iter().flat_map(|(_, bytes)| bytes));
        Err(refusal(command, String::from_utf8_lossy(&line).trim()))
    }

    async fn next(&self, output: &mut Output) -> Result<Option<(Stream, bytes::Bytes)>> {
        let frame = tokio::select! {
            biased;
            frame = output.next() => frame,
            error = self.vanished() => return Err(error),
        };
        let frame = frame.transpose().map_err(self.site.engine.cannot("pass on a command's output"))?;
        Ok(frame.map(|frame| match frame {
            LogOutput::StdErr { message } => (Stream::Err, message),
            other => (Stream::Out, other.into_bytes()),
        }))
    }

    /// Ends once the container is gone. Docker 20.10 can remove it and leave a command's streams open for ever.
    async fn vanished(&self) -> Error {
        loop {
            tokio::time::sleep(SILENCE).await;
            // A daemon that fails in another way breaks the streams too.
            if let Ok(None) =
                if_found(Box::pin(self.site.engine.api.inspect_container(&self.name, None)).await)
            {
                return Error::failed("the guest's container ended while a command ran")
                    .hint("the daemon's log may say why");
            }
        }
    }

    /// A command may close its output long before it ends.
    async fn code(&self, id: &str) -> Result<u8> {
        let mut pause = Duration::from_millis(1);
        loop {
            let state = self.site.engine.api.inspect_exec(id).await;
            let state = state.map_err(self.site.engine.cannot("tell how a command ended"))?;
            if let (Some(false), Some(code)) = (state.running, state.exit_code) {
                return Ok(u8::try_from(code).unwrap_or(u8::MAX));
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(250));
        }
    }

    async fn steer(
        &self,
        id: &str,
        pid: u32,
        mut signals: mpsc::UnboundedReceiver<i32>,
        mut windows: mpsc::UnboundedReceiver<Window>,
    ) {
        loop {
            tokio::select! {
                Some(number) = signals.recv() => self.signal(pid, signal_name(number)).await,
                Some(window) = windows.recv() => self.resize(id, window).await,
                else => return,
            }
        }
    }

    /// Signals a command and its children. That fails if they have ended, or if the guest is too full to
    /// start a process; the machine's own end then sees to them.
    async fn signal(&self, pid: u32, name: &str) {
        let args = [name, &pid.to_string()];
        let sent = self.shell(r#"kill -"$1" -"$2" || kill -"$1" "$2""#, &args);
        _ = tokio::time::timeout(SIGNAL_PATIENCE, sent).await;
    }

    /// Fails only for a command that has ended or has no terminal.
    async fn resize(&self, id: &str, window: Window) {
        let size = ResizeExecOptions { h: window.rows.into(), w: window.columns.into() };
        _ = self.site.engine.api.resize_exec(id, size).await;
    }
}

/// Ends when the input does, or when the command no longer reads it, which is its right.
async fn feed(stdin: &mut Stdin, mut bytes: mpsc::Receiver<Vec<u8>>, close: bool) -> Option<()> {
    while let Some(chunk) = bytes.recv().await {
        stdin.write_all(&chunk).await.ok()?;
    }
    // Docker takes the end of a terminal's input for the end of its output too.
    if close { stdin.shutdown().await.ok() } else { None }
}

/// The host's numbers need not be Linux's.
fn signal_name(number: i32) -> &'static str {
    match number {
        libc::SIGHUP => "HUP",
        libc::SIGINT => "INT",
        libc::SIGQUIT => "QUIT",
        libc::SIGKILL => "KILL",
        libc::SIGUSR1 => "USR1",
        libc::SIGUSR2 => "USR2",
        _ => "TERM",
    }
}

pub(super) fn stuck_shell(waited: String) -> Error {
    Error::failed(format!("the guest's /bin/sh has not answered for {waited}")).hint(
        "see whether the base or a step has replaced it, and whether `docker ps` shows the container paused",
    )
}

/// Words what the wrapper or the runtime said instead of starting a command.
fn refusal(command: &Command, said: &str) -> Error {
    let (user, cwd) = (command.user.as_deref().unwrap_or("root"), command.cwd.as_deref().unwrap_or("/"));
    let (name, group) = user.split_once(':').unwrap_or((user, ""));
    let unknown = |what: &str, name: &str| {
        Error::failed(format!("the guest has no {what} `{name}`")).hint("create it in an earlier step")
    };
    match said {
        "no-folder" => Error::failed(format!("the guest has no folder {cwd}"))
            .hint("create it in an earlier step, or correct `cwd`"),
        "closed-folder" => {
            Error::failed(format!("{name} may not enter {cwd} in the guest")).hint("correct `cwd`")
        }
        _ if said.contains("unable to find user") => unknown("user", name),
        _ if said.contains("unable to find group") => unknown("group", group),
        _ => Error::failed("Docker cannot start a command in the guest").detail(said),
    }
}
