//! Finds and removes the project's detached forks. The start of an id will do.

use std::collections::{BTreeMap, BTreeSet};

use tmpl_backend::ForkInfo;
use tmpl_base::error::{Error, Result};

use crate::Workspace;

impl Workspace {
    pub async fn find_fork(&self, start: &str) -> Result<(String, ForkInfo)> {
        self.find_forks([start]).await?.pop_first().ok_or_else(|| no_fork(start))
    }

    /// A whole id is looked up directly, and all the starts of ids share one listing.
    pub async fn find_forks(
        &self,
        starts: impl IntoIterator<Item = &str>,
    ) -> Result<BTreeMap<String, ForkInfo>> {
        let (mut found, mut partial) = (BTreeMap::new(), BTreeSet::new());
        for start in starts {
            match self.interrupt().guard(self.backend.runtime.fork(start)).await? {
                Some(fork) => _ = found.insert(start.to_owned(), fork),
                None => _ = partial.insert(start),
            }
        }
        if partial.is_empty() {
            return Ok(found);
        }
        let wanted = |id: &str| id.char_indices().skip(1).any(|(end, _)| partial.contains(&id[..end]));
        let listed = BTreeMap::from_iter(self.interrupt().guard(self.backend.runtime.forks(&wanted)).await?);
        for start in partial {
            let mut matching = listed
                .range(start.to_owned()..)
                .take_while(|(id, _)| !start.is_empty() && id.starts_with(start));
            match (matching.next(), matching.next()) {
                (Some((id, fork)), None) => found.insert(id.clone(), fork.clone()),
                (None, _) => return Err(no_fork(start)),
                _ => {
                    return Err(Error::usage(format!("several forks begin with `{start}`"))
                        .hint("give more of the id"));
                }
            };
        }
        Ok(found)
    }

    /// For `rm --all`, which must not end the forks of another project that has this one's name.
    pub async fn all_own_forks(&self) -> Result<Vec<String>> {
        let forks = self.backend.runtime.forks(&|_| true).await?;
        let templates: BTreeSet<_> = forks.iter().map(|(_, fork)| &fork.template).collect();
        for template in templates.into_iter().filter(|_| self.backend.capabilities.is_shared) {
            self.refuse_foreign_name(&self.own_record(template).await?)?;
        }
        Ok(forks.into_iter().map(|(id, _)| id).collect())
    }

    pub async fn remove_fork(&self, id: &str) -> Result<()> {
        match self.backend.runtime.attach(id).await {
            Ok(machine) => machine.discard().await,
            // Its lease has ended while those before it were removed, or another `rm` was quicker.
            Err(_) if matches!(self.backend.runtime.fork(id).await, Ok(None)) => Ok(()),
            Err(error) => Err(error),
        }?;
        self.await_network_end(id).await
    }
}

fn no_fork(start: &str) -> Error {
    Error::missing(format!("this project has no running fork `{start}`"))
        .hint("`tmpl ps` lists them; a fork ends when its lease does")
}
