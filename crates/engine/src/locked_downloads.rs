//! The downloads that `gc` spares: those that a lock names in any checkout that has built in this home.
//!
//! Upstream replaces an index within hours, so the cache may have the only copy.

use std::collections::BTreeSet;

use tmpl_base::digest::Digest;
use tmpl_base::error::Result;
use tmpl_model::pin::Lock;
use tmpl_model::project::{Action, Project, Source};
use tmpl_model::reads::TemplateLock;
use tmpl_trace::tree::Tree;

use crate::Workspace;

impl Workspace {
    /// Those of `cached` that are to stay. They all are while some project's files cannot be read.
    pub(super) async fn locked_among(&self, cached: BTreeSet<Digest>) -> Result<BTreeSet<Digest>> {
        let (mut named, mut locks) = (BTreeSet::new(), Vec::new());
        let mut folders = self.checkouts_in_home()?;
        folders.insert(self.project.folder.clone());
        for folder in folders.iter().filter(|folder| Project::locate(folder) == Some(folder)) {
            if let Err(error) = Project::find(folder).and_then(|it| read_locks(&it, &mut named, &mut locks)) {
                self.ui().warn(format!(
                    "keeping all downloads, since the project in {} may need any: {error}",
                    folder.display()
                ));
                return Ok(cached);
            }
        }
        for lock in &locks {
            for image in lock.images() {
                named.extend(self.bases().cached_parts(image.digest.0).await?);
            }
            if let Some(pin) = lock.apt() {
                named.extend(self.archives().named_among(pin, &cached).await?);
            }
        }
        Ok(&named & &cached)
    }
}

/// Adds the hashes that a project's files name outright, and its images' locks, which lead to more.
fn read_locks(project: &Project, named: &mut BTreeSet<Digest>, locks: &mut Vec<Lock>) -> Result<()> {
    project.require_whole()?;
    let tree = Tree::new(project.root.clone());
    for (name, template) in &project.templates {
        named.extend(
            TemplateLock::read(project, &tree, name)?.all_fetches().map(|(_, _, answer)| answer.sha256),
        );
        for step in &template.steps {
            if let Action::Download { sha256, .. } = step.action {
                named.insert(sha256);
            }
        }
    }
    for image in project.images.values() {
        if let Source::Cloud(cloud) = &image.source {
            named.insert(cloud.sha256);
        }
        let file = image.lock_file();
        let lock = Lock::read(&project.folder.join(&file), &file)?.filter(|lock| !locks.contains(lock));
        locks.extend(lock);
    }
    Ok(())
}
