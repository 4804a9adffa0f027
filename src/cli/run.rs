//! `tmpl run`

use super::attach::attach;
use super::pick::Pick;
use super::{App, Code};
use crate::backend::{Command, Origin, Purpose, Spec};
use crate::build::{self, Workspace};
use crate::error::{Error, Result, with_cleanup};
use crate::plan::{Fork, Plan};
use crate::project::Requirement;
use crate::receipt::SnapshotId;
use crate::target::Size;

const SHELL: &str = "if command -v bash >/dev/null; then exec bash; fi; exec sh";

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME[@BUILD]")]
    pick: Pick,
    /// Give the fork the network
    #[arg(long)]
    network: bool,
    /// Let the command gain privileges, as sudo does
    #[arg(long)]
    sudo: bool,
    /// Open the state that `--keep-failed` kept, as the job that failed saw it
    #[arg(long)]
    failed: bool,
    /// [default: a shell]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

/// What to start, and how the command runs in it.
struct Launch {
    snapshot: SnapshotId,
    /// Absent for a failed state, which has not been sealed.
    fork: Option<Fork>,
    command: Command,
    network: bool,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let site = app.workspace()?;
    let name = &args.pick.name;
    let (_, lineage) = site.project.lineage(name, site.kind)?;
    let Launch { snapshot, fork, mut command, network } =
        if args.failed { failed_state(&site, name)? } else { build_of(&site, &args).await? };
    command.argv = if args.command.is_empty() {
        ["/bin/sh", "-c", SHELL].map(String::from).into()
    } else {
        args.command
    };
    let spec = Spec {
        network: network || args.network,
        kvm: lineage.iter().any(|template| template.requires.contains(&Requirement::Kvm)),
        ..Spec::new(name, Purpose::Fork, crate::plan::size_of(site.project.template(name)?, site.size)?)
    };

    let listening = app.interrupt.listen()?;
    site.backend.sweep().await?;
    let machine = site.backend.start(Origin::Snapshot(&snapshot), &spec).await?;
    let work = async {
        if let Some(fork) = &fork {
            app.interrupt.guard(build::boot(&*machine, name, fork)).await?;
        }
        // From here on, signals are the command's.
        drop(listening);
        attach(&*machine, command, &app.ui).await
    };
    let code = work.await;
    with_cleanup(code, machine.discard().await)
}

async fn build_of(site: &Workspace, args: &Args) -> Result<Launch> {
    let (name, receipt) = (&args.pick.name, args.pick.receipt(site).await?);
    if args.pick.build.is_none() {
        // The last good build must stay usable while the project is broken.
        match site.plan(name) {
            Ok(plan) if plan.base.pinned() && plan.fingerprint != receipt.fingerprint => {
                site.ui().warn(format!(
                    "`{name}` is stale; `tmpl why {name}` says why, and `tmpl build {name}` mends it"
                ));
            }
            Ok(_) => {}
            Err(error) => site.ui().warn(format!("cannot tell whether `{name}` is current: {error}")),
        }
    }
    let Fork { user, cwd, env, .. } = receipt.fork.clone();
    let command = Command { env, user, cwd, confined: !args.sudo, ..Command::default() };
    Ok(Launch { snapshot: receipt.snapshot, fork: Some(receipt.fork), command, network: false })
}

fn failed_state(site: &Workspace, name: &str) -> Result<Launch> {
    let failed = site.journal(name).last()?.and_then(|last| last.failed_state).ok_or_else(|| {
        Error::usage(format!("no failed state of `{name}` is kept"))
            .hint(format!("run `tmpl build {name} --keep-failed`"))
    })?;
    let command = Command { env: failed.env, user: failed.user, cwd: failed.cwd, ..Command::default() };
    Ok(Launch { snapshot: failed.snapshot, fork: None, command, network: failed.network })
}
