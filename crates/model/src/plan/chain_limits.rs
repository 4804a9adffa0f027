//! How long a chain of templates may grow. It is counted before anything of a template is traced.

use tmpl_base::error::{Error, Result};
use tmpl_base::target::{BackendKind, MAX_LAYERS};

use super::Plan;
use crate::project::Template;

/// Docker neither makes nor pulls an image with more.
const MAX_IMAGE_LAYERS: usize = 125;
const MAX_JOBS: usize = Template::MAX_JOBS;
const FEWER_LAYERS: &str = "join steps with `scripts`, or merge templates: \
                            the image, each step and each template take a layer";

impl Plan {
    /// The image's, each step's and each seal's.
    pub fn layers(&self) -> usize {
        1 + self.lineage().iter().map(|plan| plan.steps.len()).sum::<usize>()
    }
}

/// `steps` is how many of its own steps the template takes.
pub(super) fn check_steps(
    template: &Template,
    parent: Option<&Plan>,
    steps: usize,
    backend: BackendKind,
) -> Result<()> {
    let layers = parent.map_or(1, Plan::layers) + steps + 1;
    let seals = parent.map_or(0, |parent| parent.lineage().len()) + 1;
    let most = if backend == BackendKind::Docker { MAX_IMAGE_LAYERS } else { MAX_LAYERS };
    let name = &template.name;
    if layers - seals - 1 > MAX_JOBS {
        let message = format!("`{name}` and its ancestors pass the limit of {MAX_JOBS} steps");
        return Err(Error::usage(message).at(template.place()).hint("join steps with `scripts`"));
    }
    if layers > most {
        let message = format!("`{name}` needs {layers} layers, and the limit on {backend} is {most}");
        return Err(Error::usage(message).at(template.place()).hint(FEWER_LAYERS));
    }
    Ok(())
}

/// `checks` counts the inherited ones too.
pub(super) fn check_checks(template: &Template, checks: usize) -> Result<()> {
    if checks > MAX_JOBS {
        let message = format!("`{}` and its ancestors pass the limit of {MAX_JOBS} checks", template.name);
        return Err(Error::usage(message).at(template.place()).hint("join checks in one script"));
    }
    Ok(())
}

/// For a build that is to leave as an image.
pub fn check_image_layers(name: &str, layers: usize) -> Result<()> {
    if layers > MAX_IMAGE_LAYERS {
        let message = format!(
            "`{name}` needs {layers} layers, and the limit of an image that Docker can pull is {MAX_IMAGE_LAYERS}"
        );
        return Err(Error::usage(message).hint(FEWER_LAYERS));
    }
    Ok(())
}
