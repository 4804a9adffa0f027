//! What `run` and `fork` share: which build to fork, and what the fork is given.

use std::path::Path;
use std::str::FromStr;

use tmpl_backend::{Command, Machine, Mount, Origin, Purpose, Spec};
use tmpl_base::error::{Error, Result, with_cleanup};
use tmpl_base::fs::remove_if_present;
use tmpl_base::home::Home;
use tmpl_engine::{Action, FailedState, Options, Workspace};
use tmpl_fetch::apt::Proxy;
use tmpl_model::plan::{Fork, size_of};
use tmpl_model::project::{self, Cache, Project, Requirement};
use tmpl_model::receipt::{BuildId, Receipt, SnapshotId};

use super::App;
use super::build_ref::BuildRef;

#[derive(clap::Args)]
pub struct LaunchArgs {
    #[arg(value_name = "NAME[@BUILD]", required_unless_present = "image")]
    build_ref: Option<BuildRef>,
    /// Fork a bare image instead of a template
    #[arg(long, value_name = "NAME|REF", conflicts_with_all = ["build_ref", "failed"])]
    image: Option<String>,
    /// Build what the checkout has now, and fork that; a name that others share does not move
    #[arg(long)]
    build: bool,
    /// Open the state that `--keep-failed` kept, as the job that failed saw it
    #[arg(long, conflicts_with = "build")]
    failed: bool,
    /// Give the fork the network
    #[arg(long)]
    network: bool,
    /// Let commands have and gain privileges, as sudo does
    #[arg(long)]
    sudo: bool,
    /// Show a file or folder of yours, read-only unless `:rw` [default DEST: where it is on the host]
    #[arg(long, value_name = "SRC[:DEST][:rw]")]
    mount: Vec<MountArg>,
    /// Keep a folder between runs
    #[arg(long, value_name = "PATH[,key=K][,fallback=K][,ttl=7d]")]
    cache: Vec<Cache>,
    /// Let nothing change but /tmp, /run, caches and `:rw` mounts
    #[arg(long)]
    read_only: bool,
    /// The isolation to use, such as runsc on Docker; one that is absent is an error
    #[arg(long)]
    runtime: Option<String>,
    #[command(flatten)]
    run_as: RunAs,
}

// Who a command runs as, and where. clap would take a doc comment for the command's own.
#[derive(clap::Args)]
pub struct RunAs {
    /// [default: the template's]
    #[arg(short, long, value_name = "USER[:GROUP]", value_parser = project::user)]
    user: Option<String>,
    /// The folder to start in [default: the template's]
    #[arg(short, long, value_name = "DIR", value_parser = project::guest_path)]
    workdir: Option<String>,
}

impl RunAs {
    pub fn apply(self, command: &mut Command) {
        command.user = self.user.or(command.user.take());
        command.cwd = self.workdir.or(command.cwd.take());
    }
}

/// A fork that is ready to be started.
pub struct Launch {
    pub workspace: Workspace,
    pub spec: Spec,
    /// All but its words.
    pub command: Command,
    pub build: Option<BuildId>,
    snapshot: SnapshotId,
    preparation: Preparation,
    /// Serves a failed state's apt, once it has started.
    apt: Option<Proxy>,
    /// A build that may be stale, if anybody is to hear of that.
    to_judge: Option<Receipt>,
    /// Whether the user named the build, and so needs no warning.
    is_named: bool,
    /// Once it has started. Unknown for a failed state, and while the template cannot be planned.
    pub stale: Option<bool>,
}

/// What is done in a machine before it is the user's.
enum Preparation {
    Boot(Fork),
    Restore(FailedState),
}

impl Launch {
    pub async fn prepare(app: &App, args: LaunchArgs) -> Result<Self> {
        let here = app.folder()?;
        let mounts = args.mount.iter().map(|mount| mount.resolve(&here)).collect::<Result<Vec<_>>>()?;
        let is_named = args.build_ref.as_ref().is_some_and(|build_ref| build_ref.build.is_some());
        if is_named && (args.build || args.failed) {
            let flag = if args.build { "--build" } else { "--failed" };
            return Err(Error::usage(format!("NAME@BUILD and `{flag}` each say what to fork"))
                .hint("leave out one of them"));
        }
        let (workspace, mut build_ref) = match args.build_ref {
            Some(build_ref) => (app.workspace()?, build_ref),
            None => bare(app, args.image.as_deref().unwrap_or_default(), args.build)?,
        };
        let (_, lineage) = workspace.project.lineage(&build_ref.name, workspace.kind)?;
        workspace.backend.anticipate()?;
        let mut spec = Spec {
            network: args.network,
            sudo: args.sudo,
            kvm: lineage.iter().any(|template| template.requires.contains(&Requirement::Kvm)),
            caches: args.cache.into_iter().map(|cache| cache.for_fork(&workspace.project)).collect(),
            read_only: args.read_only,
            runtime: args.runtime,
            ..Spec::new(
                &build_ref.name,
                Purpose::Fork,
                size_of(workspace.project.template(&build_ref.name)?, workspace.size)?,
            )
        };

        let current = args.build || args.image.is_some();
        if current {
            build_ref.build =
                Some(bring_up_to_date(&workspace, &build_ref.name, args.image.is_some()).await?.to_string());
        }
        let mut to_judge = None;
        let (snapshot, build, preparation, mut command) = if args.failed {
            let failed =
                workspace.journal(&build_ref.name).last()?.and_then(|last| last.failed_state).ok_or_else(
                    || {
                        Error::usage(format!("no failed state of `{}` is kept", build_ref.name))
                            .hint(format!("run `tmpl build {} --keep-failed`", build_ref.name))
                    },
                )?;
            spec.network |= failed.network;
            let command = failed.command(workspace.ui())?;
            (failed.snapshot.clone(), None, Preparation::Restore(failed), command)
        } else {
            let receipt = build_ref.fetch(&workspace).await?;
            to_judge = (!current && (!is_named || app.globals.json)).then(|| receipt.clone());
            let Fork { user, cwd, env, .. } = receipt.fork.clone();
            let command = Command { env, user, cwd, confined: !args.sudo, ..Command::default() };
            spec.compose = workspace.services(&receipt.fork)?;
            spec.has_start = receipt.fork.has_stages();
            (receipt.snapshot, Some(receipt.build), Preparation::Boot(receipt.fork), command)
        };
        // One who mounts a folder means to work in it, and another user may be locked out of the template's.
        let first_folder =
            mounts.iter().find(|mount| mount.source.is_dir()).map(|mount| mount.target.clone());
        command.cwd = first_folder.or(command.cwd.filter(|_| args.run_as.user.is_none()));
        args.run_as.apply(&mut command);
        spec.mounts =
            mounts.into_iter().map(|mount| Mount { writer: command.user.clone(), ..mount }).collect();
        Ok(Self {
            workspace,
            spec,
            command,
            build,
            snapshot,
            preparation,
            apt: None,
            to_judge,
            is_named,
            stale: current.then_some(false),
        })
    }

    /// Returns the fork once it is ready.
    pub async fn start(&mut self) -> Result<Box<dyn Machine>> {
        let (workspace, spec) = (&self.workspace, &self.spec);
        workspace.backend.sweep_if_due().await?;
        // Planning takes no time of its own while the machine is starting.
        let judge = async {
            match &self.to_judge {
                Some(receipt) => is_stale(workspace, receipt, !self.is_named).await,
                None => self.stale,
            }
        };
        let (machine, stale) =
            tokio::join!(workspace.backend.start(Origin::Snapshot(&self.snapshot), spec), judge);
        self.stale = stale;
        let machine = machine?;
        let booted = match &self.preparation {
            Preparation::Boot(fork) => {
                workspace.interrupt().guard(tmpl_engine::boot(&*machine, spec, fork)).await
            }
            Preparation::Restore(state) => workspace
                .interrupt()
                .guard(state.restore(workspace, &*machine, spec))
                .await
                .map(|proxy| self.apt = proxy),
        };
        match booted {
            Ok(()) => Ok(machine),
            Err(error) => with_cleanup(Err(error), machine.discard().await),
        }
    }
}

/// A project with one more template, which is `image` and nothing else. A reference needs no project, and
/// keeps its first pin until it is asked to be `fresh`.
fn bare(app: &App, image: &str, fresh: bool) -> Result<(Workspace, BuildRef)> {
    let (here, is_reference) = (app.folder()?, image.contains([':', '/']));
    let mut project = match Project::locate(&here) {
        None if is_reference => Project::bare("tmpl", &here)?,
        _ => Project::find(&here)?,
    };
    let mut image = image.to_owned();
    if is_reference {
        let added = project.add_reference(&image, &Home::from_env()?.folder("references")?)?;
        if fresh {
            remove_if_present(added.lock_file().as_ref())?;
        }
        image.clone_from(&added.name);
    }
    let build_ref = BuildRef { name: project.add_bare(&image)?, build: None };
    let mut workspace = app.workspace_of(project)?;
    // Nobody else has a use for this build.
    workspace.project.settings.registry = None;
    workspace.check_claim().map(|()| (workspace, build_ref))
}

/// Returns the build that fits the checkout. What is being tried here is not for others, so a name that they
/// go by stays where it is. Nobody goes by that of a `bare` image.
async fn bring_up_to_date(workspace: &Workspace, name: &str, bare: bool) -> Result<BuildId> {
    let experiment = workspace.shares_names() && !bare;
    let options = Options { experiment, no_publish: experiment, ..Options::default() };
    let (outcomes, _) = tmpl_engine::build(workspace, &[name.to_owned()], options).await?;
    outcomes.iter().flat_map(|outcome| &outcome.errors).next().cloned().map_or(Ok(()), Err)?;
    if let Some(build) =
        outcomes.last().filter(|it| it.action != Action::Held).and_then(|it| it.build.clone())
    {
        return Ok(build);
    }
    // A rollback has left the name with a build of another recipe, which may be another checkout's.
    let (_, mut statuses) = workspace.plan_and_observe(&[name.to_owned()]).await?;
    let fitting = statuses.pop().and_then(|status| status.usable).filter(Receipt::proved);
    fitting.map(|receipt| receipt.build).ok_or_else(|| {
        Error::failed(format!("`{name}` is held by a rollback, and no build of this checkout is kept")).hint(
            format!("`tmpl why {name}` says what ends that; without `--build` you get the published build"),
        )
    })
}

/// The last good build must stay usable while the project is broken, so this only ever warns.
async fn is_stale(workspace: &Workspace, build: &Receipt, warn: bool) -> Option<bool> {
    let name = &build.template;
    let judged = workspace.is_stale(build).await;
    match &judged {
        Ok(true) if warn => workspace.ui().warn(format!(
            "`{name}` is stale; `tmpl why {name}` says why, and `--build` forks what the checkout has now"
        )),
        Err(error) if warn && workspace.interrupt().check().is_ok() => {
            workspace.ui().warn(format!("cannot tell whether `{name}` is current: {error}"));
        }
        _ => {}
    }
    judged.ok()
}

#[derive(Clone)]
struct MountArg {
    source: String,
    target: Option<String>,
    writable: bool,
}

impl FromStr for MountArg {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let paths = text.strip_suffix(":rw").or(text.strip_suffix(":ro")).unwrap_or(text);
        let (source, target) =
            paths.rsplit_once(':').map_or((paths, None), |(source, target)| (source, Some(target)));
        Ok(Self {
            source: source.to_owned(),
            target: target.map(project::guest_path).transpose()?,
            writable: text.ends_with(":rw"),
        })
    }
}

impl MountArg {
    fn resolve(&self, here: &Path) -> Result<Mount> {
        let source = here.join(&self.source).canonicalize().map_err(|error| {
            Error::usage(format!("cannot mount {}: {error}", self.source))
                .hint("create it first, or correct `--mount`")
        })?;
        let target = self.target.clone().unwrap_or_else(|| source.to_string_lossy().into_owned());
        match target.trim_end_matches('/') {
            "" => Err(Error::usage("a mount cannot cover the whole guest")
                .hint("give it a place: `--mount SRC:/work`")),
            target => Ok(Mount { source, target: target.to_owned(), writable: self.writable, writer: None }),
        }
    }
}
