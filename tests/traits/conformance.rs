//! Runs the traits' conformance suite on a real backend: `trait-conformance BACKEND TEMPLATE [REGISTRY]`, in a
//! project whose template has one build. It is a program of its own, since `local` and `qemu` run it again as their
//! helpers. `tests/cli/conformance` calls it.

use std::process::ExitCode;

use tmpl_backend::testing::conformance;
use tmpl_backend::{BackendContext, Remote};
use tmpl_base::error::Result;
use tmpl_base::home::Home;
use tmpl_base::target::{Arch, BackendKind};
use tmpl_base::ui::{Ui, Verbosity};
use tmpl_model::project::Project;

#[allow(dead_code, reason = "the suite needs no workspace")]
#[path = "../../src/backends.rs"]
mod backends;

fn main() -> ExitCode {
    if let Some(exit) = backends::become_helper_if_asked() {
        return exit;
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, run(&Vec::from_iter(std::env::args()))).unwrap();
    runtime.shutdown_background();
    ExitCode::SUCCESS
}

async fn run(words: &[String]) -> Result<()> {
    let mut project = Project::find(&std::env::current_dir().unwrap())?;
    project.settings.registry = words.get(3).map(|name| name.clone().try_into().unwrap());
    let context = BackendContext {
        project: project.name.clone(),
        arch: Arch::HOST,
        home: Home::from_env()?,
        ui: Ui::new(Verbosity::Quiet),
        interrupt: Default::default(),
    };
    let backend = backends::open(BackendKind::named(&words[1]).unwrap(), &project, context.clone())?;
    let registry = backends::registry(&project, &backend, &context);
    conformance::run(&backend, registry.as_ref().map(|it| it as &dyn Remote), &words[2]).await
}
