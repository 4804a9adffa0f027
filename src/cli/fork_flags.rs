//! Every flag of `run`, `fork` and `exec`. Those that shape the fork leave here as one `LaunchRequest`, and those
//! of the command as one `Session`.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use tmpl_backend::{Mount, SandboxOptions};
use tmpl_base::error::{Error, Result};
use tmpl_base::home::Home;
use tmpl_engine::{BuildRef, ForkSource, LaunchRequest, NetworkRequest, RunAs, Workspace, project_of_image};
use tmpl_fetch::allowlist::Rule;
use tmpl_model::project::{self, Cache, duration};

use super::fork_command::Session;
use super::ports::{Forwards, Port};
use super::{App, env_flags};

#[derive(clap::Args)]
pub struct ForkFlags {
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
    /// Give it a network that reaches only these hosts, such as example.org or '*.example.org:443'
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', conflicts_with = "network")]
    allow: Vec<Rule>,
    /// Serve its apt the image's pinned archive, by way of this host's mirrors and proxy
    #[arg(long, conflicts_with_all = ["network", "read_only"])]
    apt_mirror: bool,
    /// Have it trust this host's certificate authorities, or those in TMPL_CA_BUNDLE
    #[arg(long)]
    host_certificates: bool,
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
    run_as: RunAsFlags,
}

// Who a command runs as, and where. clap would take a doc comment for the command's own.
#[derive(clap::Args)]
pub struct RunAsFlags {
    /// [default: the template's]
    #[arg(short, long, value_name = "USER[:GROUP]", value_parser = project::user)]
    user: Option<String>,
    /// The folder to start in [default: the template's]
    #[arg(short, long, value_name = "DIR", value_parser = project::guest_path)]
    workdir: Option<String>,
}

#[derive(clap::Args)]
pub struct CommandFlags {
    /// Pass on a variable of yours (NAME), all that match ('AWS_*'), or set one (NAME=VALUE)
    #[arg(short, long, value_name = "VARIABLE")]
    env: Vec<String>,
    /// Set variables from a file of NAME=VALUE lines
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
    /// Open a guest's port on 127.0.0.1 while the command runs
    #[arg(short, long, value_name = "[HOST_PORT:]PORT")]
    publish: Vec<Port>,
    /// Kill the command after this long, and exit 124
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// [default: a shell]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

impl ForkFlags {
    /// Also opens the project that the fork is of.
    pub fn into_request(self, app: &App) -> Result<(Workspace, LaunchRequest)> {
        let Self {
            build_ref,
            image,
            build,
            failed,
            network,
            allow,
            apt_mirror,
            host_certificates,
            sudo,
            mount,
            cache,
            read_only,
            runtime,
            run_as,
        } = self;
        let here = app.folder()?;
        let mounts = mount.iter().map(|mount| mount.resolve(&here)).collect::<Result<_>>()?;
        let sandbox = SandboxOptions { network, caches: cache, mounts, read_only, sudo, runtime };
        let (workspace, source) = match build_ref {
            Some(BuildRef { build: Some(_), .. }) if build || failed => {
                let flag = if build { "--build" } else { "--failed" };
                return Err(Error::usage(format!("NAME@BUILD and `{flag}` each say what to fork"))
                    .hint("leave out one of them"));
            }
            Some(BuildRef { name, .. }) if build => {
                (app.workspace_to_build(false, None)?, ForkSource::Checkout(name))
            }
            Some(BuildRef { name, .. }) if failed => (app.workspace()?, ForkSource::FailedState(name)),
            Some(wanted) => (app.workspace()?, ForkSource::Build(wanted)),
            None => {
                let (project, name) =
                    project_of_image(&here, &Home::from_env()?, &image.unwrap_or_default(), build)?;
                let workspace = app.open(project)?;
                workspace.check_claim()?;
                (workspace, ForkSource::Image(name))
            }
        };
        Ok((
            workspace,
            LaunchRequest {
                source,
                sandbox,
                network: NetworkRequest { allow, apt_mirror, host_certificates },
                run_as: run_as.into(),
                lease: None,
                always_judge: app.globals.json,
            },
        ))
    }
}

impl From<RunAsFlags> for RunAs {
    fn from(RunAsFlags { user, workdir }: RunAsFlags) -> Self {
        Self { user, workdir }
    }
}

impl CommandFlags {
    /// Finds what is wrong with the call before a machine is needed.
    pub async fn into_session(self, app: &App) -> Result<Session> {
        Ok(Session {
            variables: env_flags::read(&self.env, &self.env_file, &app.folder()?)?,
            forwards: Forwards::bind(&self.publish).await?,
            argv: self.command,
            timeout: self.timeout,
        })
    }
}

impl FromStr for Port {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, guest) = text.split_once(':').unwrap_or((text, text));
        match (host.parse(), guest.parse()) {
            (Ok(host), Ok(guest @ 1..)) => Ok(Self { host, guest }),
            _ => Err("write PORT or HOST_PORT:GUEST_PORT; ports are opened on 127.0.0.1 only".into()),
        }
    }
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
