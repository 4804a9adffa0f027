//! Commands in a sandbox. Each is detached, so that it has no time limit and its output can be read on
//! from where a lost answer left off. None is ever sent twice unless boat says that it did not run.

use std::cell::Cell;
use std::io::Write;
use std::rc::Rc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Account;
use super::api::Pace;
use super::refusal::Refusal;
use crate::backend::{Command, Exit, Input, Io, Stream};
use crate::error::{Context, Error, Kind, Result, with_cleanup};
use crate::guest::{self, CHORE_TIMEOUT, boat, quote};
use crate::receipt::random_id;

/// boat passes a command as one argument, which Linux limits to 128 KiB.
const LONGEST_TEXT: usize = 100_000;
const HISTORY_LAG: Duration = Duration::from_secs(2);
/// Matches the mark of every command of the user's. See launch.bash.
pub const ANY_MARK: &str = "77[0-9]{8}";
const SIGNAL: &str = r#"for _ in $(seq 100); do [ -s "$2" ] && break; sleep 0.02; done; kill "-$1" "$(cat "$2")" 2>/dev/null || :"#;

pub struct Shell {
    pub account: Rc<Account>,
    pub id: String,
    /// Whether the user's commands are kept off the network.
    pub offline: Cell<bool>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Progress {
    status: Option<String>,
    exit_code: Option<i64>,
    oom_killed: Option<bool>,
    stdout: Option<String>,
    stderr: Option<String>,
    stdout_next_offset: Option<u64>,
    stderr_next_offset: Option<u64>,
    more: Option<bool>,
}

/// One of a command's two logs.
#[derive(Default)]
struct Tail {
    offset: u64,
    /// The start of an encoded line.
    held: String,
    /// What sudo or the launcher had to say. It is no part of the output, but explains a launch that failed.
    aside: String,
    launched: bool,
}

impl Shell {
    pub fn new(account: Rc<Account>, id: &str) -> Self {
        Self { account, id: id.to_owned(), offline: Cell::new(false) }
    }

    pub fn path(&self, rest: &str) -> String {
        format!("/sandboxes/{}/{rest}", self.id)
    }

    pub async fn exec(&self, command: &Command, io: Io<'_>) -> Result<Exit> {
        let number = u32::from_str_radix(&random_id(6)?, 16).unwrap_or(0);
        self.run(command, &format!("77{number:08}"), io).await
    }

    /// Runs one of the backend's own commands as root, and returns its output.
    pub async fn chore(&self, argv: Vec<String>) -> Result<String> {
        self.chore_with(Command { argv, ..Command::default() }).await
    }

    pub async fn chore_with(&self, command: Command) -> Result<String> {
        let command = Command { env: guest::plain_env(), timeout: Some(CHORE_TIMEOUT), ..command };
        let mut printed = Vec::new();
        let mut output = |_, bytes: &[u8]| printed.write_all(bytes).context(|| "cannot keep output");
        let exit = Box::pin(self.run(&command, "", Io::capture(&mut output))).await?;
        let printed = String::from_utf8_lossy(&printed).into_owned();
        match (exit, printed.trim()) {
            (Exit::Code(0), _) => Ok(printed),
            (_, "") => Err(Error::failed(format!("a command of tmpl's own failed in sandbox {}", self.id))),
            (_, said) => Err(Error::failed(said)),
        }
    }

    async fn run(&self, command: &Command, mark: &str, Io { output, mut input }: Io<'_>) -> Result<Exit> {
        let job = format!("/tmp/.tmpl-{}", random_id(16)?);
        if !command.secrets.is_empty() {
            let pairs = command.secrets.expose().map(|(name, value)| format!("{name}={value}\0"));
            // What follows an empty entry is only masked.
            let masked = command.secrets.spellings().map(|text| format!("={text}\0"));
            let pairs: String = pairs.chain(["\0".into()]).chain(masked).collect();
            self.upload_bytes(&format!("{job}.secrets"), pairs.as_bytes()).await?;
        }
        let prefix = if mark.is_empty() { &[] } else { self.network_prefix() };
        let mut text = launch_line(command, prefix, &job, mark, input.is_some());
        if text.len() > LONGEST_TEXT {
            self.upload_bytes(&format!("{job}.sh"), format!("rm {job}.sh\n{text}").as_bytes()).await?;
            text = format!(". {job}.sh");
        }
        let process = self.path(&format!("commands/{}", self.send(&text, &job).await?));

        let deadline = async {
            match command.timeout {
                Some(timeout) => tokio::time::sleep(timeout).await,
                None => std::future::pending().await,
            }
        };
        let mut tails = <[Tail; 2]>::default();
        let ended = tokio::select! {
            exit = self.follow(&process, command.split_output, &mut tails, output) => exit.map(Some),
            Err(error) = self.pass_on(input.as_mut(), &job) => Err(error),
            () = deadline => Ok(None),
        };
        if let Ok(Some(exit)) = ended {
            return Ok(exit);
        }
        let killed = async {
            if !mark.is_empty() {
                self.chore(boat::REAP.argv([mark])).await?;
            }
            self.account.api()?.delete(&process).done().await.map_err(|refusal| self.explain(refusal))
        };
        match ended {
            // boat or the sandbox is out of reach, so a kill would be too.
            Err(error) if error.kind() != Kind::Failed => Err(error),
            Err(error) => with_cleanup(Err(error), killed.await),
            Ok(_) => {
                killed.await?;
                self.follow(&process, command.split_output, &mut tails, output).await?;
                Ok(Exit::TimedOut)
            }
        }
    }

    /// Returns the process's id.
    async fn send(&self, text: &str, job: &str) -> Result<u64> {
        let (api, body) =
            (self.account.api()?, json!({ "command": text, "detached": true, "timeoutSeconds": 600 }));
        let path = self.path("commands");
        let refusal = match api.post(&path, &body).once().json::<Value>().await {
            Ok(started) => {
                return Ok(started["processId"].as_u64().ok_or_else(|| Refusal::garbled(&path))?);
            }
            Err(refusal) if refusal.may_pass() => refusal,
            Err(refusal) => return Err(self.explain(refusal)),
        };
        // It may be running all the same. If boat keeps a history of this sandbox, that tells.
        let pace = Pace::new();
        while let Ok(history) = api.get(&self.path("command-history")).query("q", job).json::<Value>().await {
            let mut records = history["commands"].as_array().into_iter().flatten();
            let ours = records.find(|record| record["command"].as_str().is_some_and(|it| it.contains(job)));
            if let Some(process) = ours.and_then(|record| record["processId"].as_u64()) {
                return Ok(process);
            } else if pace.elapsed() > HISTORY_LAG {
                break;
            }
            pace.pause().await;
        }
        Err(Error::from(refusal).detail("the command may have run, so it was not sent again"))
    }

    async fn follow(
        &self,
        process: &str,
        split: bool,
        [out, err]: &mut [Tail; 2],
        output: &mut dyn FnMut(Stream, &[u8]) -> Result<()>,
    ) -> Result<Exit> {
        let mut pace = Pace::new();
        loop {
            let call = self
                .account
                .api()?
                .get(process)
                .query("stdoutOffset", out.offset)
                .query("stderrOffset", err.offset);
            let now: Progress = call.json().await.map_err(|refusal| self.explain(refusal))?;
            let errors = if split { Stream::Err } else { Stream::Out };
            let news = [
                (Stream::Out, out.take(now.stdout, now.stdout_next_offset, split)),
                (errors, err.take(now.stderr, now.stderr_next_offset, true)),
                (errors, if now.exit_code.is_some() { err.excuse() } else { Vec::new() }),
            ];
            for (stream, bytes) in news.iter().filter(|(_, bytes)| !bytes.is_empty()) {
                output(*stream, bytes)?;
                if split {
                    // Somebody may be waiting to answer.
                    pace = Pace::new();
                }
            }
            match now.status.as_deref() {
                _ if now.more == Some(true) => {}
                Some("exited") if now.oom_killed == Some(true) && now.exit_code != Some(0) => {
                    return Ok(Exit::OutOfMemory(
                        now.exit_code.map_or(137, |code| code.try_into().unwrap_or(255)),
                    ));
                }
                Some("exited") => {
                    return Ok(Exit::Code(now.exit_code.map_or(137, |code| code.try_into().unwrap_or(255))));
                }
                Some("lost") => {
                    let message =
                        format!("boat's agent in sandbox {} restarted and lost a command's outcome", self.id);
                    return Err(Error::capacity(message).hint("try again"));
                }
                _ => pace.pause().await,
            }
        }
    }

    /// Sends stdin and signals for as long as the command runs.
    async fn pass_on(&self, input: Option<&mut Input>, job: &str) -> Result<()> {
        let Some(Input { bytes, controls }) = input else { return Ok(()) };
        let stdin = async {
            for piece in 0_u64.. {
                let mut pieces = Vec::new();
                while pieces.len() < 64 && (pieces.is_empty() || !bytes.is_empty()) {
                    let Some(more) = bytes.recv().await else { break };
                    pieces.push(more);
                    // The reader is a thread that needs a moment to fill the channel again.
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                self.upload_bytes(&format!("{job}.in.{piece}"), &pieces.concat()).await?;
                if pieces.is_empty() {
                    break;
                }
            }
            Ok(())
        };
        let signals = async {
            let pid_file = job.replace("/tmp/", "/run/tmpl-boat/");
            while let Some(control) = controls.recv().await {
                let crate::backend::Control::Signal(signal) = control else { continue };
                self.chore(
                    ["/bin/sh", "-c", SIGNAL, "signal", &signal.to_string(), &pid_file]
                        .map(String::from)
                        .into(),
                )
                .await?;
            }
            Ok(())
        };
        tokio::try_join!(stdin, signals).map(drop)
    }

    pub fn explain(&self, refusal: Refusal) -> Error {
        if refusal.status == 404 {
            return Error::capacity(format!("sandbox {} was deleted while tmpl was working in it", self.id))
                .detail(refusal.to_string())
                .hint("try again");
        } else if !refusal.not_running() {
            return refusal.into();
        }
        Error::capacity(format!("sandbox {} was stopped while tmpl was working in it", self.id))
            .hint("its lease may have run out while this machine was asleep or offline; try again")
    }
}

impl Tail {
    fn take(&mut self, text: Option<String>, next: Option<u64>, encoded: bool) -> Vec<u8> {
        let text = text.unwrap_or_default();
        self.offset = next.unwrap_or(self.offset + text.len() as u64);
        if !encoded {
            return text.into_bytes();
        }
        self.held += &text;
        let whole: String = self.held.drain(..self.held.rfind('\n').map_or(0, |end| end + 1)).collect();
        let mut bytes = Vec::new();
        for line in whole.split_inclusive('\n') {
            match line.strip_prefix('=').and_then(|line| BASE64_STANDARD.decode(line.trim_end()).ok()) {
                Some(decoded) => {
                    self.launched = true;
                    bytes.extend(decoded);
                }
                None => self.aside += line,
            }
        }
        bytes
    }

    fn excuse(&mut self) -> Vec<u8> {
        if self.launched { Vec::new() } else { std::mem::take(&mut self.aside).into_bytes() }
    }
}

/// It starts from `/`, since other users cannot enter boat's own home folder. The job comes first, in case
/// the history keeps only the start of a long command.
fn launch_line(command: &Command, prefix: &[&str], job: &str, mark: &str, stdin: bool) -> String {
    let Command { argv, env, secrets, user, cwd, timeout: _, confined, terminal, split_output } = command;
    let flags = [
        ("secrets", !secrets.is_empty()),
        ("confined", *confined),
        ("split", *split_output),
        ("stdin", stdin),
    ];
    let flags: Vec<_> = flags.iter().filter(|(_, set)| *set).map(|(flag, _)| *flag).collect();
    let window = terminal.map(|size| format!("rows {} cols {}", size.rows, size.columns)).unwrap_or_default();
    let (user, cwd) = (user.as_deref().unwrap_or("root"), cwd.as_deref().unwrap_or("/"));
    let fixed =
        [boat::LAUNCH.text, "tmpl", job, mark, user, cwd, &flags.join(","), &window, &env.len().to_string()]
            .map(quote);
    let variables = env.iter().map(|(name, value)| quote(&format!("{name}={value}")));
    let words: Vec<_> =
        fixed.into_iter().chain(variables).chain(argv.iter().map(|word| quote(word))).collect();
    let prefix: String = prefix.iter().map(|word| quote(word) + " ").collect();
    format!(": {job}; cd / && exec sudo -n {prefix}/bin/bash --norc -c {}", words.join(" "))
}
