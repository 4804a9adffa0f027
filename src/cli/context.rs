//! What every command has: the global flags, the screen, and the way to the project.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use serde_json::json;
use tmpl_backend::BackendContext;
use tmpl_backend::interrupt::Interrupt;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::home::Home;
use tmpl_base::target::{Arch, BackendKind, Size};
use tmpl_base::ui::{Ui, Verbosity, plain};
use tmpl_engine::Workspace;
use tmpl_model::project::Project;

use super::Code;
use super::signals::{self, Listening};
use crate::stdio::Blocking;

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// Work as if started in DIR
    #[arg(short = 'C', global = true, value_name = "DIR")]
    directory: Option<PathBuf>,
    /// Print results as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Print only results, warnings and errors
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    quiet: bool,
    /// Also print the output of steps and checks
    #[arg(short, long, global = true)]
    verbose: bool,
    /// Where builds live and forks run [default: from tmpl.toml, else local on Linux]
    #[arg(long, global = true, env = "TMPL_BACKEND", ignore_case = true, value_parser = backend_parser())]
    pub backend: Option<BackendKind>,
    /// Cores x GiB, such as 4x8, or small, default, large or xlarge [default: the template's]
    #[arg(long, global = true, env = "TMPL_SIZE")]
    pub size: Option<Size>,
    /// The guest's architecture [default: this machine's]
    #[arg(long, global = true, env = "TMPL_ARCH", ignore_case = true, value_parser = arch_parser())]
    pub arch: Option<Arch>,
    /// The registry that builds are shared through, or off [default: from tmpl.toml]
    #[arg(long, global = true, env = "TMPL_REGISTRY", hide_env_values = true, value_name = "HOST/PATH")]
    registry: Option<String>,
    /// Accept a licence that a template requires
    #[arg(long, global = true, env = "TMPL_ACCEPT", value_name = "LICENCE", value_delimiter = ',')]
    accept: Vec<String>,
}

fn backend_parser() -> impl TypedValueParser<Value = BackendKind> {
    PossibleValuesParser::new(BackendKind::ALL.map(BackendKind::as_str))
        .try_map(|name| BackendKind::named(&name.to_lowercase()).ok_or("it is no backend"))
}

fn arch_parser() -> impl TypedValueParser<Value = Arch> {
    PossibleValuesParser::new(
        Arch::ALL.map(|arch| PossibleValue::new(arch.as_str()).alias(arch.kernel_name())),
    )
    .try_map(|name| Arch::named(&name.to_lowercase()).ok_or("it is no architecture"))
}

pub struct App {
    pub globals: Globals,
    pub ui: Ui,
    pub interrupt: Interrupt,
}

impl App {
    pub fn new(globals: Globals) -> Self {
        let verbosity = match (globals.quiet, globals.verbose) {
            (true, _) => Verbosity::Quiet,
            (_, true) => Verbosity::Verbose,
            _ => Verbosity::Normal,
        };
        Self { globals, ui: Ui::new(verbosity), interrupt: Interrupt::default() }
    }

    /// Until the guard is dropped, Ctrl-C lets the command clean up.
    pub fn catch_signals(&self) -> Result<Listening> {
        signals::listen(&self.interrupt)
    }

    /// The working folder, or that of `-C`.
    pub fn folder(&self) -> Result<PathBuf> {
        let folder = self.globals.directory.as_deref().unwrap_or(Path::new("."));
        folder.canonicalize().map_err(|error| {
            Error::usage(format!("cannot enter {}: {error}", folder.display()))
                .hint("give `-C` a folder that exists")
        })
    }

    pub fn workspace(&self) -> Result<Workspace> {
        let workspace = self.workspace_of(Project::find(&self.folder()?)?)?;
        workspace.check_claim().map(|()| workspace)
    }

    /// For a command that builds. A vendor folder takes it offline too.
    pub fn workspace_to_build(&self, offline: bool, vendor: Option<PathBuf>) -> Result<Workspace> {
        let mut workspace = self.workspace()?;
        let variable = std::env::var_os("TMPL_VENDOR").filter(|value| !value.is_empty());
        match vendor.or(variable.map(PathBuf::from)) {
            Some(vendor) => workspace.go_offline(Some(&self.folder()?.join(vendor)))?,
            None if offline => workspace.go_offline(None)?,
            None => {}
        }
        Ok(workspace)
    }

    /// For the commands on running forks. Its project has no templates or images, which cost time to read.
    pub fn workspace_for_forks(&self) -> Result<Workspace> {
        let workspace = self.workspace_of(Project::find_settings(&self.folder()?)?)?;
        workspace.check_claim().map(|()| workspace)
    }

    pub fn workspace_of(&self, mut project: Project) -> Result<Workspace> {
        if let Some(name) = self.globals.registry.clone().filter(|name| !name.is_empty()) {
            let wrong = |why| Error::usage(why).hint("correct `--registry` or TMPL_REGISTRY");
            project.settings.registry = Some(name.try_into().map_err(wrong)?);
        }
        self.open(project)
    }

    /// With the registry that the project itself has.
    pub fn open(&self, project: Project) -> Result<Workspace> {
        let remote = self.globals.backend.or(project.settings.backend) == Some(BackendKind::Boat);
        let context = BackendContext {
            project: project.name.clone(),
            arch: self.globals.arch.unwrap_or(if remote { Arch::Amd64 } else { Arch::HOST }),
            home: Home::from_env()?,
            ui: self.ui.clone(),
            interrupt: self.interrupt.clone(),
        };
        let mut workspace = crate::backends::workspace(project, self.globals.backend, context)?;
        workspace.size = self.globals.size;
        workspace.accepted.extend(self.licences());
        Ok(workspace)
    }

    /// Those that the user has accepted for this call.
    pub fn licences(&self) -> impl Iterator<Item = String> {
        self.globals.accept.iter().flat_map(|names| names.split_whitespace()).map(String::from)
    }

    /// Prints a result: `value` with `--json`, and otherwise the lines of `text`.
    pub fn result<L: AsRef<str>>(
        &self,
        value: &impl Serialize,
        text: impl IntoIterator<Item = L>,
    ) -> Result<()> {
        if self.globals.json {
            return print_json(value);
        }
        print(text.into_iter().map(|line| plain(line.as_ref()) + "\n").collect::<String>().as_bytes())
    }

    /// Shows an error, and returns its exit code.
    pub fn fail(&self, error: &Error) -> Code {
        self.ui.error(error);
        if self.globals.json
            && let Err(unprinted) = print_json(&json!({ "error": error }))
        {
            self.ui.error(&unprinted);
        }
        error.kind().exit_code()
    }

    /// Shows the errors that a result has listed, and returns the exit code of the gravest.
    pub fn conclude<'a>(&self, errors: impl IntoIterator<Item = &'a Error>) -> Code {
        let mut errors: Vec<_> = errors.into_iter().collect();
        errors.dedup_by_key(|error| error.to_string());
        errors.iter().for_each(|error| self.ui.error(error));
        errors.iter().map(|error| error.kind().exit_code()).max().unwrap_or(0)
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print((serde_json::to_string_pretty(value).context(|| "cannot encode JSON")? + "\n").as_bytes())
}

pub fn print(bytes: &[u8]) -> Result<()> {
    match Blocking(io::stdout().lock()).write_all(bytes) {
        // `tmpl inputs | head` is no failure.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context(|| "cannot write to stdout"),
    }
}
