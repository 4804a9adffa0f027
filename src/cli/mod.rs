//! The command line, a file per command. Results go to stdout, and all else to stderr.

mod attach;
mod build;
mod check;
mod completions_man_schema;
mod context;
mod cp;
mod doctor;
mod env_flags;
mod exec;
mod export;
mod fingerprint;
mod fingerprint_files;
mod fork;
mod fork_command;
mod fork_flags;
mod gc;
mod init;
mod inputs;
mod lock;
mod log;
mod output_file;
mod ports;
mod promote;
mod ps;
mod pull;
mod push;
mod resize;
mod resolve;
mod rm;
mod run;
mod show;
mod show_diff;
mod signals;
mod status;
mod trace;
mod usage_error;
mod vendor;
mod why;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tmpl_base::error::{Context, Result};

use context::{App, Globals};

/// Builds sandbox templates from shell scripts, proves each in a fresh fork, and rebuilds only when
/// the files that a build reads have changed.
#[derive(Parser)]
#[command(name = "tmpl", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: Globals,
}

const EXIT_CODES: &str = "Exit codes: 0 done, 1 a step or check failed, 2 a bad call or project, \
                          75 no capacity, 130 interrupted. `run` and `exec` exit with the command's code, \
                          124 after --timeout, and 125 if tmpl or the fork failed.";

// Deferred, since building every command's flags would be a twentieth of a fork's time.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Write a working project
    Init(init::Args),
    /// Build what is not current, prove it in a fork, and publish it
    Build(build::Args),
    /// Run a template's checks in a fresh fork
    Check(check::Args),
    /// Say how each template stands, and why
    Status(status::Args),
    /// Say what changed since the published build, or why a file is an input
    Why(why::Args),
    /// Print a template's fingerprint
    Fingerprint(fingerprint::Args),
    /// List the project files that templates read
    Inputs(inputs::Args),
    /// List the files that any script or C file reads, with no project
    Trace(trace::Args),
    /// Print what to fork now
    Resolve(resolve::Args),
    /// Run a command or a shell in a fork that is then removed
    Run(run::Args),
    /// Pin images' bases and apt archives, or move those pins and the steps' fetches
    Lock(lock::Args),
    /// Write all that the locks pin to a folder, for `build --vendor`
    Vendor(vendor::Args),
    /// Start a fork that outlives this command, and print its id
    Fork(fork::Args),
    /// Run a command or a shell in a fork
    Exec(exec::Args),
    /// Copy files into or out of a fork
    Cp(cp::Args),
    /// List the project's forks
    Ps,
    /// End forks
    Rm(rm::Args),
    /// Stop a fork and start it again at another --size, with its disk
    Resize(resize::Args),
    /// Give a template's name to a build that has passed its checks
    Promote(promote::PromoteArgs),
    /// Give a template's name back to the build before, and keep `build` from undoing that
    Rollback(promote::RollbackArgs),
    /// Remove what is no longer needed, and say what that freed
    Gc(gc::Args),
    /// Try each thing that tmpl needs, and say how to fix what fails
    Doctor(doctor::Args),
    /// Write a build as an image, a root file system or a bill of materials
    Export(export::Args),
    /// Send proved builds to the registry
    Push(push::Args),
    /// Bring builds from the registry to this machine
    Pull(pull::Args),
    /// Show a build's receipt
    Show(show::Args),
    /// Print the output of a build's steps and checks
    Log(log::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page, or write one for each command into DIR
    Man { dir: Option<std::path::PathBuf> },
    /// Print the JSON Schema of a kind of TOML file, for editors
    Schema { file: completions_man_schema::Schema },
}

/// What a command exits with when it has not failed outright.
type Code = u8;

pub fn main() -> ExitCode {
    if let Some(exit) = tmpl_model::plan::become_worker_if_asked() {
        return exit;
    }
    let Cli { command, globals } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return ExitCode::from(usage_error::report(&error)),
    };
    let app = App::new(globals);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let code = runtime.context(|| "cannot start").and_then(|runtime| {
        let code = tokio::task::LocalSet::new().block_on(&runtime, dispatch(&app, command));
        // What still runs on other threads only reads stdin or writes to nameless files.
        runtime.shutdown_background();
        code
    });
    ExitCode::from(code.unwrap_or_else(|error| app.fail(&error)))
}

async fn dispatch(app: &App, command: Command) -> Result<Code> {
    match command {
        Command::Init(args) => init::run(app, args),
        Command::Build(args) => build::run(app, args).await,
        Command::Check(args) => check::run(app, args).await,
        Command::Status(args) => status::run(app, args).await,
        Command::Why(args) => why::run(app, args).await,
        Command::Fingerprint(args) => fingerprint::run(app, args),
        Command::Inputs(args) => inputs::run(app, args),
        Command::Trace(args) => trace::run(app, args),
        Command::Resolve(args) => resolve::run(app, args).await,
        Command::Run(args) => run::run(app, args).await,
        Command::Lock(args) => lock::run(app, args).await,
        Command::Vendor(args) => vendor::run(app, args).await,
        Command::Fork(args) => fork::run(app, args).await,
        Command::Exec(args) => exec::run(app, args).await,
        Command::Cp(args) => cp::run(app, args).await,
        Command::Ps => ps::run(app).await,
        Command::Rm(args) => rm::run(app, args).await,
        Command::Resize(args) => resize::run(app, args).await,
        Command::Promote(args) => promote::promote(app, args).await,
        Command::Rollback(args) => promote::rollback(app, args).await,
        Command::Gc(args) => gc::run(app, args).await,
        Command::Doctor(args) => doctor::run(app, args).await,
        Command::Export(args) => export::run(app, args).await,
        Command::Push(args) => push::run(app, args).await,
        Command::Pull(args) => pull::run(app, args).await,
        Command::Show(args) => show::run(app, args).await,
        Command::Log(args) => log::run(app, args).await,
        Command::Completions { shell } => completions_man_schema::completions(shell),
        Command::Man { dir } => completions_man_schema::man(app, dir),
        Command::Schema { file } => completions_man_schema::schema(file),
    }
}
