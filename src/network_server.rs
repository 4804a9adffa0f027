//! tmpl as the process that carries a detached fork's network.

use std::process::ExitCode;

use tmpl_backend::BackendContext;
use tmpl_backend::interrupt::Interrupt;
use tmpl_base::error::{Context, Result};
use tmpl_base::home::Home;
use tmpl_base::ui::{Ui, Verbosity};
use tmpl_engine::{NETWORK_SERVER, ServerOrder, Workspace, serve_network};
use tmpl_model::project::Project;

/// If this process was started as that, does the work and returns how to exit. It has nobody to tell of a failure.
pub fn become_if_asked() -> Option<ExitCode> {
    (std::env::args_os().next()? == NETWORK_SERVER)
        .then(|| if serve().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn serve() -> Result<()> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().context(|| "cannot start")?;
    let served = tokio::task::LocalSet::new().block_on(&runtime, serve_network(open));
    // What still runs on other threads only reads stdin, looks up a name or fills the cache.
    runtime.shutdown_background();
    served
}

fn open(order: &ServerOrder) -> Result<Workspace> {
    let project = Project::find_settings(&order.project_folder)?;
    let context = BackendContext {
        project: project.name.clone(),
        arch: order.arch,
        home: Home::from_env()?,
        ui: Ui::new(Verbosity::Quiet),
        interrupt: Interrupt::default(),
    };
    crate::backends::workspace(project, Some(order.backend), context)
}
