//! Joins the engine to the backends and the registry, which it knows only by their traits.

use std::process::ExitCode;
use std::rc::Rc;

use jiff::Timestamp;
use tmpl_backend::{Backend, BackendContext};
use tmpl_base::error::Result;
use tmpl_base::fs::is_present;
use tmpl_base::target::{Arch, BackendKind};
use tmpl_drivers::{boat, docker};
use tmpl_engine::{Workspace, WorkspaceParts};
use tmpl_fetch::registry::Registry;
use tmpl_model::project::Project;
use tmpl_model::receipt::BuildId;

/// The backends whose builds are in the home, each in a folder of its name.
const STORES: [BackendKind; 2] = [BackendKind::Local, BackendKind::Qemu];

/// If this process was started as a helper of `local` or `qemu`, does that work and returns how to exit.
pub fn become_helper_if_asked() -> Option<ExitCode> {
    #[cfg(target_os = "linux")]
    return tmpl_linux::local::become_helper_if_asked().or_else(tmpl_drivers::qemu::become_helper_if_asked);
    #[cfg(not(target_os = "linux"))]
    None
}

pub fn open(kind: BackendKind, project: &Project, context: BackendContext) -> Result<Backend> {
    let settings = &project.settings;
    match kind {
        #[cfg(target_os = "linux")]
        BackendKind::Local => Ok(tmpl_linux::local::backend(context)),
        #[cfg(target_os = "linux")]
        BackendKind::Qemu => Ok(tmpl_drivers::qemu::backend(context, settings.qemu.clone())),
        BackendKind::Boat => Ok(boat::backend(context, settings.boat.clone())),
        BackendKind::Docker => Ok(docker::backend(context, settings.docker.clone())),
        #[cfg(not(target_os = "linux"))]
        other => Err(tmpl_base::error::Error::usage(format!("the {other} backend needs Linux"))
            .hint("use `--backend docker`")),
    }
}

/// One `tmpl.toml` serves all backends, so one that has no layers to share goes without the project's registry.
pub fn registry(project: &Project, backend: &Backend, context: &BackendContext) -> Option<Registry> {
    let name = project.settings.registry.as_ref().filter(|name| !name.is_off())?;
    Some(Registry::new(name.clone(), backend.kind, backend.layers.clone()?, context.clone()))
}

pub fn workspace(project: Project, kind: Option<BackendKind>, context: BackendContext) -> Result<Workspace> {
    let kind = kind.or(project.settings.backend).unwrap_or(BackendKind::HOST_DEFAULT);
    let backend = open(kind, &project, context.clone())?;
    let installer =
        backend.disks.as_ref().map(|_| open(BackendKind::Local, &project, context.clone())).transpose()?;
    let parts = WorkspaceParts {
        registry: registry(&project, &backend, &context).map(|registry| Rc::new(registry) as _),
        image_builder: Box::new(docker::DockerfileBuilder::new(
            context.clone(),
            project.settings.docker.clone(),
        )),
        installer: installer.map(|local| local.runtime),
        clock: Box::new(Timestamp::now),
        build_ids: Box::new(BuildId::new),
        backend,
    };
    Ok(Workspace::new(project, context, parts))
}

/// The project on each backend and architecture, but the chosen one, that has something in the home.
pub fn other_stores(chosen: &Workspace) -> Result<Vec<Workspace>> {
    let mut others = Vec::new();
    for kind in STORES {
        for arch in [Arch::Amd64, Arch::Arm64] {
            let folder = match arch == Arch::HOST {
                true => format!("{kind}/layers"),
                false => format!("{kind}/builds/{}/{arch}", chosen.project.name),
            };
            if (kind, arch) != (chosen.backend.kind, chosen.context.arch)
                && is_present(&chosen.home().path(folder))?
            {
                let context = BackendContext { arch, ..chosen.context.clone() };
                others.push(workspace(Project::find(&chosen.project.folder)?, Some(kind), context)?);
            }
        }
    }
    Ok(others)
}
