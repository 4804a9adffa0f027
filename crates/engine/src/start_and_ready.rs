//! Brings a fresh fork up: its `start` commands, then its `ready` conditions.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use tmpl_backend::{Command, Exit, Io, Machine, Purpose, Spec};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::ui::seconds;
use tmpl_model::plan::Fork;

use crate::failure_message::with_output;
use crate::sandbox_refusal;

/// A service may have written without end, so each is cut to its last 8 MiB.
const OUTPUT: &str =
    "for file in /run/tmpl-start.log /run/tmpl-waiting; do [ ! -f $file ] || tail -c 8388608 $file; done";

/// Prints "ready" first if the fork is stuck in a `ready` rather than a `start`.
const REPORT: &str = "[ ! -e /run/tmpl-waiting ] || echo ready; tail -n 15 /run/tmpl-start.log /run/tmpl-waiting 2>/dev/null | grep -v -e '^==> ' -e '^$' || :";

/// Where the guest's init starts the fork too, it is waited for. `systemctl start` would run `start` a second
/// time if that had just failed, so it is only for a unit that the init has no job for.
const BOOT: &str = r#"while [ -d /run/systemd/system ] && [ -e /etc/systemd/system/tmpl-start.service ]; do
    PATH=/usr/bin:/bin
    case $(systemctl show --property ActiveState,Job tmpl-start.service) in
    *=active*) exit 0 ;;
    *=failed*) exit 1 ;;
    *Job=[1-9]*) sleep 0.1 ;;
    *) exec systemctl --quiet start tmpl-start.service ;;
    esac
done
. /etc/tmpl/boot"#;

pub async fn boot(machine: &dyn Machine, spec: &Spec, fork: &Fork) -> Result<()> {
    // These two folders begin empty, whatever the base had in them.
    let is_volatile = |cwd: &String| cwd.starts_with("/tmp/") || cwd.starts_with("/run/");
    if let Some(workdir) = fork.base().cwd.filter(is_volatile) {
        machine.make_folder(&workdir).await?;
    }
    // With the script, `tmpl run app -- true` takes 12% longer. A check proves the script itself.
    if spec.purpose == Purpose::Fork && !fork.has_stages() && boot_plainly(machine).await? {
        return Ok(());
    }
    let template = &spec.template;
    // A fork that shares the host's kernel cannot measure its own size.
    let size = ("TMPL_SIZE".to_owned(), spec.size.to_string());
    let timeout = fork.timeout() * machine.slowdown();
    let command = Command {
        argv: machine
            .abilities()
            .provider
            .map(|provider| provider.boot_command())
            .unwrap_or_else(|| ["/bin/sh", "-c", BOOT].map(String::from).into()),
        env: fork.env.clone().into_iter().chain([size]).collect(),
        timeout: Some(timeout),
        ..Command::default()
    };
    let (exit, printed) = machine.capture(&command).await?;
    if exit.passed() {
        return Ok(());
    }
    let report = machine
        .run_internal(["/bin/sh", "-c", REPORT].map(String::from).into())
        .await
        .unwrap_or_else(|error| error.to_string());
    let waiting = report.strip_prefix("ready\n");
    let error = match (exit, waiting) {
        (Exit::TimedOut, Some(_)) => {
            Error::verdict(format!("a fork of {template} was not ready after {}", seconds(timeout)))
                .hint("check `ready` under [fork], or raise its `timeout`")
        }
        (Exit::TimedOut, None) => Error::verdict(format!("`start` of {template} {}", exit.describe(timeout)))
            .hint("`start` must return; put a service that stays in the foreground behind `&`"),
        _ => Error::verdict(format!("`start` of {template} {}", exit.describe(timeout)))
            .hint("correct `start` under [fork]"),
    };
    let output = format!("{printed}{}", waiting.unwrap_or(&report));
    let error = sandbox_refusal(&machine.isolation(), exit, &output).iter().fold(error, Error::hint);
    Err(with_output(error, &output))
}

/// Marks a fork as ready with no shell. Returns whether the machine can do that.
pub(super) async fn boot_plainly(machine: &dyn Machine) -> Result<bool> {
    let Some(machine) = machine.abilities().plain_boot else { return Ok(false) };
    machine.boot_plainly().await.map(|()| true)
}

/// A fork must come up, and be one that its user can enter.
pub(super) async fn prove_start(machine: &dyn Machine, spec: &Spec, fork: &Fork) -> Result<()> {
    boot(machine, spec, fork).await?;
    let Fork { user, cwd, env, .. } = fork.clone();
    if user.is_none() && cwd.is_none() {
        return Ok(());
    }
    let argv = ["/bin/sh", "-c", "test -x ."].map(String::from).into();
    let command = Command { argv, env, user, cwd, timeout: Some(fork.timeout()), ..Command::default() };
    let error = match machine.capture(&command).await {
        Ok((exit, _)) if exit.passed() => return Ok(()),
        Ok(_) => Error::verdict(format!("the user of {} cannot run a command in its `cwd`", spec.template))
            .hint("correct `user` or `cwd` under [fork]"),
        Err(error) => error,
    };
    let base = fork.base();
    Err(match base.user.filter(|user| command.user.as_ref() == Some(user)) {
        Some(user) => {
            error.detail(format!("`{user}` is the base's USER, which `user` under [fork] replaces"))
        }
        None => error,
    })
}

/// Writes what `start` and the last `ready` printed to `log`, and has their failure name that.
pub(super) async fn save_start_log(machine: &dyn Machine, log: &Path, failure: Error) -> Error {
    let doing = || format!("cannot write {}", log.display());
    let save = async {
        let mut file = File::create(log).context(doing)?;
        let argv = ["/bin/sh", "-c", OUTPUT].map(String::from).into();
        let command = Command::internal(argv);
        machine.exec(&command, Io::output_to(&mut |_, bytes| file.write_all(bytes).context(doing))).await?;
        writeln!(file, "tmpl: {}", failure.report().message).context(doing)
    };
    let line = save
        .await
        .map_or_else(|why| format!("its log was not kept: {why}"), |()| format!("log: {}", log.display()));
    failure.detail(line)
}
