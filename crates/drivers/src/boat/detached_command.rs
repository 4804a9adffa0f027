//! boat's detached commands, which have no time limit, and whose output can be read on from where a lost answer
//! left off. One may be sent several times, and `once.sh` sees that only the first copy to arrive runs.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tmpl_backend::Exit;
use tmpl_base::error::{Error, Result};
use tmpl_model::guest::{boat, quote};

use super::api::PollBackoff;
use super::errors::Refusal;
use super::exec::Shell;

const HISTORY_LAG: Duration = Duration::from_secs(30);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Progress {
    status: Option<String>,
    running: Option<bool>,
    exit_code: Option<i64>,
    oom_killed: Option<bool>,
    started_at: Option<String>,
    finished_at: Option<String>,
    stdout: Option<String>,
    stderr: Option<String>,
    stdout_next_offset: Option<u64>,
    stderr_next_offset: Option<u64>,
    more: Option<bool>,
}

/// A command that boat has started, and how far its two logs have been read.
#[derive(Default)]
pub struct Process {
    path: String,
    offsets: [u64; 2],
    has_more: bool,
    pub has_ended: bool,
    /// From its start to its end, if boat tells.
    pub took: Option<Duration>,
}

/// What a command has printed since the last poll. It has an exit only once that is all.
pub struct PolledOutput {
    pub stdout: String,
    pub stderr: String,
    /// An error if boat no longer knows it.
    pub exit: Option<Result<Exit>>,
}

impl Process {
    pub fn has_more(&self) -> bool {
        self.has_more
    }
}

/// The text of a command. It starts from `/`, since other users cannot enter boat's own home folder. The tag
/// comes first, since the history keeps only the start of a long command.
pub fn as_root(tag: &str, prefix: &[&str], argv: &[String]) -> String {
    let words = boat::ONCE.argv([tag].iter().chain(prefix).copied().chain(argv.iter().map(String::as_str)));
    format!(": {tag}; cd / && exec sudo -n {}", joined(&words))
}

pub fn joined(words: &[String]) -> String {
    words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
}

/// What a command prints first. All before it is from the profile of boat's shell.
pub fn beginning(tag: &str) -> String {
    format!("{tag} begins\n")
}

impl Shell {
    /// `text` is from `as_root`, with a `tag` that no other command has.
    pub async fn send(&self, text: &str, tag: &str) -> Result<Process> {
        let (api, path) = (self.account.api()?, self.path("commands"));
        let body = json!({ "command": text, "detached": true, "timeoutSeconds": 600 });
        let (mut retry, mut doubt) = (api.retry_policy().retry(), None);
        let id = loop {
            let refusal = match api.post(&path, &body).try_once().await {
                Ok(started) => break started["processId"].as_u64().ok_or_else(|| Refusal::garbled(&path))?,
                Err(refusal) => refusal,
            };
            if refusal.is_guests() {
                self.reclaim_home().await?;
            } else if !api.retry_policy().may_pass(&refusal) {
                return Err(self.explain(refusal));
            }
            if !refusal.did_nothing_yet() {
                doubt = Some(refusal.to_string());
            }
            retry.after(refusal).await?;
        };
        retry.succeeded();
        match doubt {
            Some(said) if self.is_copy(id, tag).await? => self.original(tag).await?.ok_or_else(|| {
                Error::capacity(said)
                    .detail("the command ran all the same, and boat's history does not lead to it")
                    .hint("try again")
            }),
            _ => Ok(self.process(id)),
        }
    }

    fn process(&self, id: u64) -> Process {
        Process { path: self.path(&format!("commands/{id}")), ..Process::default() }
    }

    /// Whether it left the work to one that had come before.
    async fn is_copy(&self, id: u64, tag: &str) -> Result<bool> {
        let (mut process, mut printed, pace) = (self.process(id), String::new(), PollBackoff::new());
        loop {
            let PolledOutput { stdout, exit, .. } = self.poll(&mut process).await?;
            printed += &stdout;
            if exit.is_some() || printed.contains(&beginning(tag)) {
                return Ok(printed.contains(&format!("{tag} has run")));
            }
            pace.pause().await;
        }
    }

    async fn original(&self, tag: &str) -> Result<Option<Process>> {
        let (api, pace) = (self.account.api()?, PollBackoff::new());
        while pace.waited() < HISTORY_LAG {
            let history: Value = match api.get(&self.path("command-history")).query("q", tag).json().await {
                Err(refusal) if refusal.is("monitoring_off") => break,
                answer => answer.map_err(|refusal| self.explain(refusal))?,
            };
            let records = history["commands"].as_array().into_iter().flatten();
            let ours = records.filter(|it| it["command"].as_str().is_some_and(|text| text.contains(tag)));
            for id in ours.filter_map(|record| record["processId"].as_u64()) {
                if !self.is_copy(id, tag).await? {
                    return Ok(Some(self.process(id)));
                }
            }
            pace.pause().await;
        }
        Ok(None)
    }

    pub async fn poll(&self, process: &mut Process) -> Result<PolledOutput> {
        let [out, err] = &mut process.offsets;
        let call =
            self.account.api()?.get(&process.path).query("stdoutOffset", *out).query("stderrOffset", *err);
        let now: Progress = call.json().await.map_err(|refusal| self.explain(refusal))?;
        let (stdout, stderr) = (now.stdout.unwrap_or_default(), now.stderr.unwrap_or_default());
        *out = now.stdout_next_offset.unwrap_or(*out + stdout.len() as u64);
        *err = now.stderr_next_offset.unwrap_or(*err + stderr.len() as u64);
        let code = now.exit_code.map_or(Exit::KILLED, |code| code.try_into().unwrap_or(255));
        let exit = match now.status.as_deref() {
            Some("exited") if now.oom_killed == Some(true) && code != 0 => Some(Ok(Exit::OutOfMemory(code))),
            Some("exited") => Some(Ok(Exit::Code(code))),
            // A command outlives a restart of boat's agent, which then only sees whether it still runs.
            Some("lost") if now.running != Some(true) => {
                let message =
                    format!("boat's agent in sandbox {} restarted and lost a command's outcome", self.id);
                Some(Err(Error::capacity(message).hint("try again")))
            }
            _ => None,
        };
        let time = |text: Option<String>| text?.parse::<Timestamp>().ok();
        let span = time(now.started_at).zip(time(now.finished_at));
        process.took = span.and_then(|(start, end)| end.duration_since(start).try_into().ok());
        (process.has_more, process.has_ended) = (now.more == Some(true), exit.is_some());
        Ok(PolledOutput { stdout, stderr, exit: exit.filter(|_| !process.has_more) })
    }

    pub async fn kill(&self, process: &Process) -> Result<()> {
        self.account.api()?.delete(&process.path).done().await.map_err(|refusal| self.explain(refusal))
    }
}
