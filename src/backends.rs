//! Joins the engine to the backends, which it knows only by their traits.

use tmpl_backend::{Backend, BackendContext};
use tmpl_base::error::Result;
use tmpl_base::target::BackendKind;
use tmpl_drivers::{boat, docker};
use tmpl_engine::{Parts, Workspace};
use tmpl_model::project::Project;

#[cfg(target_os = "linux")]
use tmpl_drivers::qemu;
#[cfg(target_os = "linux")]
use tmpl_linux::local;

/// Opening is cheap and changes nothing.
pub fn open(kind: BackendKind, project: &Project, context: BackendContext) -> Result<Box<dyn Backend>> {
    match kind {
        #[cfg(target_os = "linux")]
        BackendKind::Local => Ok(Box::new(local::Local::new(context))),
        #[cfg(target_os = "linux")]
        BackendKind::Qemu => Ok(Box::new(qemu::Qemu::new(context, project.settings.qemu.clone()))),
        BackendKind::Boat => Ok(Box::new(boat::Boat::new(project, context))),
        BackendKind::Docker => Ok(Box::new(docker::Docker::new(context, project.settings.docker.clone()))),
        #[cfg(not(target_os = "linux"))]
        other => Err(tmpl_base::error::Error::usage(format!("the {other} backend needs Linux"))
            .hint("use `--backend docker`")),
    }
}

pub fn workspace(project: Project, kind: Option<BackendKind>, context: BackendContext) -> Result<Workspace> {
    let kind = kind.or(project.settings.backend).unwrap_or(BackendKind::HOST_DEFAULT);
    let parts = Parts {
        backend: open(kind, &project, context.clone())?,
        image_builder: Box::new(docker::DockerfileBuilder::new(
            context.clone(),
            project.settings.docker.clone(),
        )),
        installer: (kind == BackendKind::Qemu)
            .then(|| open(BackendKind::Local, &project, context.clone()))
            .transpose()?,
    };
    Ok(Workspace::new(project, kind, context, parts))
}
