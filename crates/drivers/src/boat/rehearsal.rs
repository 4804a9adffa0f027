//! For `doctor`: tries what tmpl assumes of boat, on the user's own account. It takes the way of a build, with
//! one sandbox and one fork of it, and deletes both.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use indicatif::HumanBytes;
use jiff::Timestamp;
use serde_json::{Value, json};
use tmpl_agent::file_transport::PIECE;
use tmpl_agent::gateway_protocol::Trust;
use tmpl_agent::{Failure, protocol};
use tmpl_backend::agent_client;
use tmpl_backend::machine_abilities::{ManySteps, Relay};
use tmpl_backend::optional::Rehearsal;
use tmpl_backend::timeout::within;
use tmpl_backend::{Command, Exit, Finding, Machine, Purpose, Spec};
use tmpl_base::error::{Error, Kind, Result, with_cleanup};
use tmpl_base::random::random_id;
use tmpl_base::target::Size;
use tmpl_base::ui::seconds;
use tmpl_fetch::gateway::Authority;
use tmpl_model::guest::{INTERNAL_TIMEOUT, boat};
use tmpl_model::pin::{AptPin, Provider};
use tmpl_model::receipt::SnapshotId;
use tokio::io::AsyncWriteExt;

use super::Account;
use super::exec::Shell;
use super::machine::BoatMachine;
use super::sandbox_name::{Name, Stage};

/// No template can have this name.
const TEMPLATE: &str = "_doctor";
/// Beside a build's receipt.
const SAVED_FILE: &str = ".tmpl/rehearsal";
const SAVE_TIMEOUT: Duration = Duration::from_secs(1800);
const TOOLS: [&str; 11] =
    ["curl", "flock", "getent", "ip", "nsenter", "perl", "python3", "setpriv", "sha256sum", "tar", "unshare"];
/// Takes the place of the gateway's relay, and tells one connection where it was going.
const GREETER: &str = "import os, socket, ssl
agent = socket.socket(fileno=0)
outbound, (connection,), _, _ = socket.recv_fds(agent, 4096, 1)
os.write(connection, outbound + b'\\n')
agent.recv(1)";
/// The interceptor answers for any name, and no question leaves the sandbox.
const CAUGHT: &str = "gateway.example.org";
const REPORT: &str = "tmpl relies on this; send this report to tmpl's maintainers";

impl Account {
    pub async fn rehearsal(self: &Rc<Self>, size: Option<Size>) -> Result<Rehearsal<'static>> {
        let kind = self.kind_for(size.unwrap_or(Size::new(1, 1))).await?;
        let cost = format!(
            "It uses 2 starts and some minutes of a `{}` sandbox at ${:.3} an hour, uploads {}, and deletes what it makes",
            kind.name,
            kind.price,
            HumanBytes(PIECE as u64)
        );
        let trial = Trial { account: self.clone(), size: kind.size, findings: RefCell::default() };
        Ok(Rehearsal { cost, run: Box::pin(trial.run()) })
    }
}

/// Its methods give `None` when nothing that follows can be tried.
struct Trial {
    account: Rc<Account>,
    size: Size,
    findings: RefCell<Vec<Finding>>,
}

impl Trial {
    async fn run(self) -> Vec<Finding> {
        let mut made = Vec::new();
        self.build_and_fork(&mut made).await;
        // The fork goes first, and one failure does not keep the other.
        for id in made.iter().rev() {
            let erased = self.account.erase(TEMPLATE, id).await.map(|()| format!("{id} is deleted"));
            self.note("clean-up", false, erased);
        }
        self.findings.into_inner()
    }

    async fn build_and_fork(&self, made: &mut Vec<String>) -> Option<()> {
        let account = &self.account;
        // What a rehearsal that was killed has left.
        let ready = account.context.interrupt.guard(async {
            account.sweep().await?;
            account.current_limits().await?.afford(2)
        });
        if let Err(error) = ready.await {
            self.note("rehearsal", false, Err(error));
            return None;
        }

        let sandbox = self.start("start", None, made).await?;
        let id = sandbox.shell().id.clone();
        self.try_machine(&sandbox).await?;
        let mut saved = None;
        let save = async {
            let (snapshot, seen) = self.save(sandbox).await?;
            saved = Some(snapshot);
            Ok(seen)
        };
        self.attempt("save", false, save).await?;
        let snapshot = saved?;
        self.attempt("receipts", false, self.read_snapshot(&id)).await?;
        self.attempt("names", false, self.rename_stopped(&id)).await?;
        self.attempt("labels", false, self.find_by_label(&id)).await?;

        let fork = self.start("fork", Some(&snapshot), made).await?;
        for (subject, probe) in [("disk", "kept"), ("units", "units"), ("a template's `start`", "marks")] {
            self.attempt(subject, false, run_probe(fork.shell(), [probe])).await?;
        }
        Some(())
    }

    async fn start(
        &self,
        subject: &str,
        from: Option<&SnapshotId>,
        made: &mut Vec<String>,
    ) -> Option<BoatMachine> {
        let purpose = if from.is_some() { Purpose::Check } else { Purpose::Build };
        let spec = Spec::new(TEMPLATE, purpose, self.size);
        let task = self.account.context.ui.task(format!("boat: {subject}"));
        // It is not dropped on Ctrl-C, since it then deletes its sandbox.
        let started = BoatMachine::start(self.account.clone(), from, &spec).await;
        let took = seconds(task.finish(started.is_ok()));
        let seen = started.as_ref().map(|it| format!("{} was ready in {took}", it.shell().id));
        self.note(subject, false, seen.map_err(Error::clone));
        started.ok().inspect(|machine| made.push(machine.shell().id.clone()))
    }

    async fn try_machine(&self, machine: &BoatMachine) -> Option<()> {
        let (shell, lock) = (machine.shell(), Provider::Boat.lock(Timestamp::now()));
        let pin = lock.apt()?;
        self.attempt("base", false, run_probe(shell, ["base", &pin.archive.suite])).await?;
        self.attempt("tools", false, run_probe(shell, ["tools"].into_iter().chain(TOOLS))).await?;
        let kvm = async {
            let seen = run_probe(shell, ["kvm"]).await;
            seen.map_err(|error| error.hint("templates with `requires = [\"kvm\"]` fail at this size"))
        };
        self.attempt("KVM", true, kvm).await?;
        self.attempt("commands", false, echo(machine)).await?;
        self.attempt("long commands", false, self.outlive_timeout(shell)).await?;
        self.attempt("history", true, self.find_in_history(shell)).await?;
        self.attempt("uploads", false, upload(shell)).await?;
        self.attempt("guest agent", false, ask_agent(machine)).await?;
        self.attempt("network", false, cut_network(machine)).await?;
        self.attempt("pinned steps", false, catch_connection(machine)).await?;
        self.attempt("Ubuntu's snapshot archive", true, reach_archive(shell, pin)).await
    }

    /// Goes on after an assumption that is wrong, but not when boat is out of reach or the user has interrupted.
    async fn attempt(
        &self,
        subject: &str,
        optional: bool,
        work: impl Future<Output = Result<String>>,
    ) -> Option<()> {
        let task = self.account.context.ui.task(format!("boat: {subject}"));
        let outcome = self.account.context.interrupt.guard(work).await;
        task.finish(outcome.is_ok());
        let stops =
            outcome.as_ref().is_err_and(|error| matches!(error.kind(), Kind::Capacity | Kind::Interrupted));
        self.note(subject, optional && !stops, outcome);
        (!stops).then_some(())
    }

    fn note(&self, subject: &str, optional: bool, outcome: Result<String>) {
        let outcome =
            outcome.map_err(|error| if error.report().hints.is_empty() { error.hint(REPORT) } else { error });
        self.findings.borrow_mut().push(Finding { subject: subject.into(), outcome, optional });
    }

    async fn outlive_timeout(&self, shell: &Shell) -> Result<String> {
        let file = format!("/tmp/.tmpl-{}", random_id(16)?);
        let body = json!({ "command": format!("sleep 2; : >{file}"), "detached": true, "timeoutSeconds": 1 });
        self.account.api()?.post(&shell.path("commands"), &body).once().done().await?;
        run_probe(shell, ["outlived", &file]).await
    }

    async fn find_in_history(&self, shell: &Shell) -> Result<String> {
        let call = self.account.api()?.get(&shell.path("command-history")).query("q", "/tmp/.tmpl-");
        let found = call.json::<Value>().await.map_err(Error::from).and_then(|history| {
            let id = history["commands"][0]["processId"].as_u64();
            id.ok_or_else(|| Error::failed("boat's history lacks the commands that have run"))
        });
        found
            .map(|_| "a command whose answer was lost can be found".into())
            .map_err(|error| error.hint("without the history, a lost answer ends a build with exit 75"))
    }

    async fn save(&self, mut machine: BoatMachine) -> Result<(SnapshotId, String)> {
        let (account, id, began) = (&self.account, machine.shell().id.clone(), Instant::now());
        run_probe(machine.shell(), ["write"]).await?;
        machine.settle().await?;
        machine.finish().await?;
        let task = account.context.ui.task(format!("boat: stop {id}"));
        machine.stop(Some((SAVED_FILE, id.clone().into())), SAVE_TIMEOUT, &task).await?;
        task.finish(true);
        let saved = account.save(TEMPLATE, &id, SAVE_TIMEOUT).await?;
        let form = if saved.is_some() { "a saved snapshot" } else { "a stopped sandbox" };
        Ok((saved.unwrap_or(SnapshotId(id)), format!("kept as {form}, in {}", seconds(began.elapsed()))))
    }

    async fn read_snapshot(&self, id: &str) -> Result<String> {
        let saved = self.account.saved(TEMPLATE, id).await?;
        match self.account.snapshot_file(id, saved.as_ref(), SAVED_FILE).await? {
            Some(bytes) if bytes == id.as_bytes() => {
                Ok("a file can be read from a snapshot, with no machine".into())
            }
            _ => Err(Error::failed(format!("boat's snapshot lacks /home/user/{SAVED_FILE}"))),
        }
    }

    async fn rename_stopped(&self, id: &str) -> Result<String> {
        let name = Name { published: Some(1), ..Name::at(Stage::Saving) };
        self.account.rename(id, TEMPLATE, &name).await?;
        if self.account.sandbox(id).await?.name() != name {
            return Err(Error::failed("boat did not keep a stopped sandbox's new name"));
        }
        Ok("a stopped sandbox can be renamed".into())
    }

    async fn find_by_label(&self, id: &str) -> Result<String> {
        if !self.account.list(Some(TEMPLATE)).await?.iter().any(|sandbox| sandbox.id == id) {
            return Err(Error::failed(format!(
                "boat's list lacks {id}, so another runner would not find a build"
            )));
        }
        Ok("a stopped sandbox is found by them".into())
    }
}

async fn run_probe<'a>(shell: &Shell, words: impl IntoIterator<Item = &'a str>) -> Result<String> {
    Ok(shell.run_internal(boat::REHEARSAL.argv(words)).await?.trim().to_owned())
}

/// Runs a shell line as a step or a check would be run.
async fn run_as_nobody(
    machine: &BoatMachine,
    argv: Vec<String>,
    split_output: bool,
) -> Result<(Exit, String)> {
    let command = Command { user: Some("nobody".into()), split_output, ..Command::internal(argv) };
    <dyn Machine>::capture(machine, &command).await
}

async fn expect_echo(machine: &BoatMachine, split_output: bool) -> Result<()> {
    let argv = ["/bin/sh", "-c", "echo é; exit 3"].map(String::from).into();
    match run_as_nobody(machine, argv, split_output).await? {
        (Exit::Code(3), printed) if printed == "é\n" => Ok(()),
        // What else it printed may be the machine's environment.
        (exit, printed) => Err(Error::failed(format!(
            "a command that prints 3 bytes and exits with 3 gave {} bytes and {}",
            printed.len(),
            exit.code()
        ))),
    }
}

async fn echo(machine: &BoatMachine) -> Result<String> {
    expect_echo(machine, false)
        .await
        .map(|()| "they run as another user, with exact output and exit code".into())
}

/// Only the agent can keep a command's two streams apart.
async fn ask_agent(machine: &BoatMachine) -> Result<String> {
    expect_echo(machine, true).await.map(|()| "it can be installed, and runs a command".into())
}

async fn upload(shell: &Shell) -> Result<String> {
    let file = format!("/tmp/.tmpl-{}", random_id(16)?);
    let (empty, began) = (format!("{file}.empty"), Instant::now());
    shell.upload(&file, vec![0; PIECE]).await?;
    let took = seconds(began.elapsed());
    shell.upload(&empty, "").await?;
    let sizes = shell.run_internal(["stat", "-c", "%s", &file, &empty].map(String::from).into()).await?;
    shell.remove(&file).await?;
    if sizes != format!("{PIECE}\n0\n") || !shell.download(&empty, 0).await?.is_empty() {
        return Err(Error::failed("an upload arrived with another size"));
    }
    Ok(format!("{} took {took}, and an empty file passes both ways", HumanBytes(PIECE as u64)))
}

async fn cut_network(machine: &BoatMachine) -> Result<String> {
    machine.set_network(false).await?;
    let (exit, printed) = run_as_nobody(machine, boat::REHEARSAL.argv(["offline"]), false).await?;
    machine.set_network(true).await?;
    if exit.passed() { Ok(printed.trim().into()) } else { Err(Error::failed(printed.trim())) }
}

async fn catch_connection(machine: &BoatMachine) -> Result<String> {
    let (variables, own_bundles, java_hints, keystore, apt_settings, uv_settings, transient) =
        Default::default();
    let der = Authority::new()?.der;
    let trust =
        Trust { der, variables, own_bundles, java_hints, keystore, apt_settings, uv_settings, transient };
    machine.set_network(false).await?;
    let caught = async {
        let (_, mut stream) = machine.start_relay(trust, GREETER).await?;
        let argv = ["/bin/bash", "-c", &format!("timeout 60 head -n 1 </dev/tcp/{CAUGHT}/443")];
        let (_, printed) = run_as_nobody(machine, argv.map(String::from).into(), false).await?;
        let end = async {
            let message = protocol::message(&()).map_err(Failure::of_connection)?;
            // If the agent has hung up, it may have said why.
            _ = stream.write_all(&message).await;
            agent_client::receive(&mut stream).await
        };
        within(INTERNAL_TIMEOUT, async { machine.explained(end.await).await }, agent_client::silent).await?;
        match printed.contains(&format!("\"{CAUGHT}\"")) {
            true => Ok("a connection to any name is caught, and Python can serve it".into()),
            false => Err(Error::failed(format!("a connection was not caught: {}", printed.trim()))),
        }
    };
    with_cleanup(caught.await, machine.set_network(true).await)
}

async fn reach_archive(shell: &Shell, pin: &AptPin) -> Result<String> {
    let reached = async {
        shell
            .run_internal(boat::BASE.argv([pin.archive.suite.clone(), tmpl_fetch::apt::sources(pin)]))
            .await?;
        run_probe(shell, ["archive"]).await
    };
    reached.await.map_err(|error| error.hint("a step with `packages` needs it; try again later"))
}
