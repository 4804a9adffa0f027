//! Whose a tag is. tmpl moves none that holds somebody else's image.

use tmpl_base::error::{Error, Result};
use tmpl_model::pin::Reference;

use super::{LATEST, Registry};
use crate::oci::BuildLabels;
use crate::oci::documents::{Descriptor, Manifest};

impl Registry {
    /// Refuses a template's repository if `latest` there is not this project's, in whole or in part.
    pub(super) async fn refuse_foreign_repository(&self, template: &str) -> Result<()> {
        let repository = self.name.repository(template)?;
        let latest = repository.tagged(LATEST);
        let Some(found) = self.look_up(&latest).await? else { return Ok(()) };
        if found.manifest.config.is_some() {
            self.own_labels(&latest, &found.manifest)?;
        }
        for listed in &found.manifest.manifests {
            // The registry's retention rules may have taken it.
            if let Some(image) = self.look_up(&repository.pinned(listed.digest.0)).await? {
                self.own_labels(&latest, &image.manifest)?;
            }
        }
        Ok(())
    }

    /// The image that has a tag, and which build it is.
    pub(super) async fn labelled_image(
        &self,
        repository: &Reference,
        tag: &str,
    ) -> Result<Option<(Descriptor, BuildLabels)>> {
        let tagged = repository.tagged(tag);
        let Some(found) = self.look_up(&tagged).await? else { return Ok(None) };
        Ok(Some((found.descriptor, self.own_labels(&tagged, &found.manifest)?)))
    }

    fn own_labels(&self, tagged: &Reference, manifest: &Manifest) -> Result<BuildLabels> {
        let project = &self.context.project;
        Err(match BuildLabels::on(manifest) {
            Some(labels) if labels.project == *project => return Ok(labels),
            Some(labels) => Error::usage(format!(
                "{tagged} belongs to the project `{}`, not `{project}`",
                labels.project
            ))
            .hint("give each project a `registry` of its own, and each checkout of one the same `project`"),
            None => Error::usage(format!("{tagged} was not made by tmpl, so tmpl will not replace it"))
                .hint("give `registry` a path that only this project uses, or rename the template"),
        })
    }
}
