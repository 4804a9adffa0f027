//! How a user names things: `NAME[@BUILD]` for a build, and a fork by its id. The start of an id will do.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use tmpl_backend::ForkInfo;
use tmpl_base::error::{Error, Result};
use tmpl_engine::Workspace;
use tmpl_fetch::registry::Seek;
use tmpl_model::receipt::{Receipt, Record};

#[derive(Clone, Debug)]
pub struct BuildRef {
    pub name: String,
    pub build: Option<String>,
}

impl FromStr for BuildRef {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, build) = text.split_once('@').map_or((text, None), |(name, build)| (name, Some(build)));
        match (name, build) {
            ("", _) => Err("the template's name is empty; write NAME or NAME@BUILD"),
            (_, Some("")) => Err("the build after `@` is empty; give its id, or leave out the `@`"),
            _ => Ok(Self { name: name.to_owned(), build: build.map(str::to_lowercase) }),
        }
    }
}

impl BuildRef {
    pub async fn record(&self, workspace: &Workspace) -> Result<Record> {
        workspace.project.require_declared(&self.name)?;
        workspace.record_at_hand(&self.name, self.seek()).await
    }

    pub fn seek(&self) -> Seek<'_> {
        self.build.as_deref().map_or(Seek::Nothing, Seek::Build)
    }

    /// Every template's name, if none was given.
    pub fn or_all(build_refs: &[Self], workspace: &Workspace) -> Vec<Self> {
        let all = workspace.project.template_names().into_iter().map(|name| Self { name, build: None });
        if build_refs.is_empty() { all.collect() } else { build_refs.to_vec() }
    }

    /// The build, brought to this machine if only the registry has it.
    pub async fn fetch(&self, workspace: &Workspace) -> Result<Receipt> {
        self.fetch_from(workspace, &self.record(workspace).await?).await
    }

    pub async fn fetch_from(&self, workspace: &Workspace, record: &Record) -> Result<Receipt> {
        workspace.refuse_foreign_name(record)?;
        let mut receipt = self.among(record)?.clone();
        let named = record.published.as_ref() == Some(&receipt.build);
        workspace.fetch(&mut receipt, named).await.map(|()| receipt)
    }

    pub async fn receipt(&self, workspace: &Workspace) -> Result<Receipt> {
        self.among(&self.record(workspace).await?).cloned()
    }

    pub fn among<'a>(&self, record: &'a Record) -> Result<&'a Receipt> {
        let name = &self.name;
        let ids: Vec<_> = record.builds.iter().map(|receipt| format!("{name}@{}", receipt.build)).collect();
        let choices = |error: Error| match ids.is_empty() {
            true => error.hint(format!("run `tmpl build {name}`")),
            false => error.hint(format!("the builds that are kept: {}", ids.join(", "))),
        };
        let Some(start) = &self.build else {
            return record
                .published()
                .ok_or_else(|| choices(Error::missing(format!("`{name}` has no published build"))));
        };
        let mut matching =
            record.builds.iter().filter(|it| !start.is_empty() && it.build.as_str().starts_with(start));
        match (matching.next(), matching.next()) {
            (Some(receipt), None) => Ok(receipt),
            (None, _) => Err(choices(Error::missing(format!("`{name}` has no build `{start}`")))),
            _ => Err(choices(Error::usage(format!("several builds of `{name}` begin with `{start}`")))),
        }
    }
}

pub async fn find_fork(workspace: &Workspace, start: &str) -> Result<(String, ForkInfo)> {
    find_forks(workspace, [start]).await?.pop_first().ok_or_else(|| no_fork(start))
}

/// A whole id is looked up directly, and all the starts of ids share one listing.
pub async fn find_forks(
    workspace: &Workspace,
    starts: impl IntoIterator<Item = &str>,
) -> Result<BTreeMap<String, ForkInfo>> {
    let (mut found, mut partial) = (BTreeMap::new(), BTreeSet::new());
    for start in starts {
        match workspace.interrupt().guard(workspace.backend.fork(start)).await? {
            Some(fork) => _ = found.insert(start.to_owned(), fork),
            None => _ = partial.insert(start),
        }
    }
    if partial.is_empty() {
        return Ok(found);
    }
    let wanted = |id: &str| id.char_indices().skip(1).any(|(end, _)| partial.contains(&id[..end]));
    let listed = BTreeMap::from_iter(workspace.interrupt().guard(workspace.backend.forks(&wanted)).await?);
    for start in partial {
        let mut matching =
            listed.range(start.to_owned()..).take_while(|(id, _)| !start.is_empty() && id.starts_with(start));
        match (matching.next(), matching.next()) {
            (Some((id, fork)), None) => found.insert(id.clone(), fork.clone()),
            (None, _) => return Err(no_fork(start)),
            _ => {
                return Err(
                    Error::usage(format!("several forks begin with `{start}`")).hint("give more of the id")
                );
            }
        };
    }
    Ok(found)
}

fn no_fork(start: &str) -> Error {
    Error::missing(format!("this project has no running fork `{start}`"))
        .hint("`tmpl ps` lists them; a fork ends when its lease does")
}
