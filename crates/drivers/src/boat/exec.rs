//! Commands in a sandbox, each with its user, environment, secrets and timeout.

use std::cell::Cell;
use std::rc::Rc;

use tmpl_backend::{Command, Exit, Io, Stream, capture};
use tmpl_base::error::{Error, Kind, Result, with_cleanup};
use tmpl_base::random::random_id;
use tmpl_model::guest::{self, INTERNAL_TIMEOUT, boat};
use tokio::time::{Instant, timeout_at};

use super::Account;
use super::api::PollBackoff;
use super::detached_command::{PolledOutput, Process, as_root, beginning, joined};
use super::errors::Refusal;

/// boat passes a command as one argument, which Linux limits to 128 KiB.
const LONGEST_TEXT: usize = 100_000;
/// Matches the mark of every command of the user's. See launch.bash.
pub const ANY_MARK: &str = "77[0-9]{8}";

pub struct Shell {
    pub account: Rc<Account>,
    pub id: String,
    /// Whether the user's commands are kept off the network.
    pub offline: Cell<bool>,
}

/// A command of the launcher's, as far as it has been followed.
struct Launch {
    process: Process,
    /// The line that its output follows, until that has come.
    beginning: Option<String>,
    /// What came before that line.
    held: String,
    /// What sudo or the launcher had to say. It is no part of the output, but explains a launch that failed.
    aside: String,
}

impl Shell {
    pub fn new(account: Rc<Account>, id: &str) -> Self {
        Self { account, id: id.to_owned(), offline: Cell::new(false) }
    }

    pub fn path(&self, rest: &str) -> String {
        format!("/sandboxes/{}/{rest}", self.id)
    }

    /// For a command that has no input, no terminal and one stream of output.
    pub async fn exec(&self, command: &Command, io: Io<'_>) -> Result<Exit> {
        let number = u32::from_str_radix(&random_id(6)?, 16).unwrap_or(0);
        self.run(command, &format!("77{number:08}"), io).await
    }

    /// Runs one of the backend's own commands as root, and returns its output.
    pub async fn run_internal(&self, argv: Vec<String>) -> Result<String> {
        self.run_internal_with(Command { argv, ..Command::default() }).await
    }

    pub async fn run_internal_with(&self, command: Command) -> Result<String> {
        let timeout = command.timeout.unwrap_or(INTERNAL_TIMEOUT);
        let command = Command { env: guest::plain_env(), timeout: Some(timeout), ..command };
        let (exit, printed) = capture(async |io| Box::pin(self.run(&command, "", io)).await).await?;
        match (exit, printed.trim()) {
            (Exit::Code(0), _) => Ok(printed),
            (Exit::TimedOut, "") => Err(Error::failed(format!(
                "a command of tmpl's own timed out after {}",
                tmpl_base::ui::seconds(timeout)
            ))),
            (_, "") => Err(Error::failed(format!("a command of tmpl's own failed in sandbox {}", self.id))),
            (_, said) => Err(Error::failed(said)),
        }
    }

    async fn run(&self, command: &Command, mark: &str, Io { output, .. }: Io<'_>) -> Result<Exit> {
        let (tag, retry_policy) = (random_id(16)?, self.account.api()?.retry_policy());
        let (job, _sending) = (format!("/tmp/.tmpl-{tag}"), command.timeout.map(|it| retry_policy.phase(it)));
        if !command.secrets.is_empty() {
            let pairs = command.secrets.expose().map(|(name, value)| format!("{name}={value}\0"));
            // What follows an empty entry is only masked.
            let masked = command.secrets.spellings().map(|text| format!("={text}\0"));
            let pairs: String = pairs.chain(["\0".into()]).chain(masked).collect();
            self.upload(&format!("{job}.secrets"), pairs).await?;
        }
        let prefix = if mark.is_empty() { &[] } else { self.network_prefix() };
        let argv = launcher(command, &job, mark);
        let mut text = as_root(&tag, prefix, &argv);
        if text.len() > LONGEST_TEXT {
            self.upload(&format!("{job}.sh"), format!("rm {job}.sh\nexec {}", joined(&argv))).await?;
            text = as_root(&tag, prefix, &["/bin/sh".into(), format!("{job}.sh")]);
        }
        let process = self.send(&text, &tag).await?;

        let _running = command.timeout.map(|timeout| retry_policy.phase(timeout));
        let deadline = command.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut launch =
            Launch { process, beginning: Some(beginning(&tag)), held: String::new(), aside: String::new() };
        let ended = self.follow(&mut launch, deadline, output).await;
        // During an outage, nobody was there to kill it in time.
        let overran =
            deadline.is_some_and(|it| it <= Instant::now()) && launch.process.took > command.timeout;
        if let (Ok(Some(exit)), false) = (&ended, overran) {
            return Ok(*exit);
        }
        let killed = async {
            if !mark.is_empty() {
                self.run_internal(boat::REAP.argv([mark])).await?;
            }
            if launch.process.has_ended { Ok(()) } else { self.kill(&launch.process).await }
        };
        match ended {
            // boat or the sandbox is out of reach, so a kill would be too.
            Err(error) if error.kind() != Kind::Failed => Err(error),
            Err(error) => with_cleanup(Err(error), killed.await),
            Ok(_) => {
                killed.await?;
                self.follow(&mut launch, Some(Instant::now() + INTERNAL_TIMEOUT), output).await?;
                Ok(Exit::TimedOut)
            }
        }
    }

    /// `None` if boat says that it is still running at the deadline. An outage says nothing of that.
    async fn follow(
        &self,
        launch: &mut Launch,
        deadline: Option<Instant>,
        output: &mut dyn FnMut(Stream, &[u8]) -> Result<()>,
    ) -> Result<Option<Exit>> {
        let pace = PollBackoff::new();
        loop {
            let news = self.poll(&mut launch.process).await?;
            let (printed, exit) = launch.read(news);
            if !printed.is_empty() {
                output(Stream::Out, printed.as_bytes())?;
            }
            match deadline {
                _ if exit.is_some() => return exit.transpose(),
                Some(deadline) if deadline <= Instant::now() && !launch.process.has_ended => return Ok(None),
                _ if launch.process.has_more() => {}
                Some(deadline) => _ = timeout_at(deadline, pace.pause()).await,
                None => pace.pause().await,
            }
        }
    }

    pub fn explain(&self, refusal: Refusal) -> Error {
        if refusal.not_found() {
            return Error::capacity(format!("sandbox {} was deleted while tmpl was working in it", self.id))
                .detail(refusal.to_string())
                .hint("try again");
        } else if !refusal.not_running() || refusal.is_not_yet() {
            return refusal.into();
        }
        Error::capacity(format!("sandbox {} was stopped while tmpl was working in it", self.id))
            .detail(refusal.to_string())
            .hint("try again; if boat or this machine was offline for long, raise `lease` under [boat]")
    }
}

impl Launch {
    /// Returns the command's own part of the news.
    fn read(
        &mut self,
        PolledOutput { mut stdout, stderr, exit }: PolledOutput,
    ) -> (String, Option<Result<Exit>>) {
        self.aside += &stderr;
        if let Some(line) = &self.beginning {
            self.held += &std::mem::take(&mut stdout);
            if let Some((_, rest)) = self.held.split_once(line) {
                (stdout, self.held, self.beginning) = (rest.to_owned(), String::new(), None);
            }
        }
        let Some(exit) = exit else { return (stdout, None) };
        // A full disk may have swallowed that line.
        stdout += &std::mem::take(&mut self.held);
        let Some((_, since)) = self.aside.rsplit_once("tmpl: launched\n") else {
            return (stdout + &std::mem::take(&mut self.aside), Some(exit));
        };
        let stated = since.lines().find_map(|line| line.strip_prefix("tmpl: exited ")?.parse().ok());
        (stdout, Some(exit.or_else(|lost| stated.map(Exit::Code).ok_or(lost))))
    }
}

fn launcher(command: &Command, job: &str, mark: &str) -> Vec<String> {
    let Command { argv, env, secrets, user, cwd, confined, .. } = command;
    let flags = [("secrets", !secrets.is_empty()), ("confined", *confined)];
    let flags: Vec<_> = flags.iter().filter(|(_, set)| *set).map(|(flag, _)| *flag).collect();
    let (user, cwd) = (user.as_deref().unwrap_or("root"), cwd.as_deref().unwrap_or("/"));
    let bash = ["/bin/bash", "--norc", "-c", boat::LAUNCH.text, "tmpl"].map(String::from);
    let fixed = [job, mark, user, cwd, &flags.join(","), &env.len().to_string()].map(String::from);
    let variables = env.iter().map(|(name, value)| format!("{name}={value}"));
    bash.into_iter().chain(fixed).chain(variables).chain(argv.iter().cloned()).collect()
}
