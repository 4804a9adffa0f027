//! How a user names a build: `NAME[@BUILD]`. The start of an id will do.

use std::str::FromStr;

use tmpl_backend::Query;
use tmpl_base::error::{Error, Result};
use tmpl_model::receipt::{BuildHistory, Receipt};

use crate::Workspace;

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
    pub async fn record(&self, workspace: &Workspace) -> Result<BuildHistory> {
        workspace.project.require_declared(&self.name)?;
        workspace.record_or_own(&self.name, self.query()).await
    }

    pub fn query(&self) -> Query<'_> {
        Query { build: self.build.as_deref(), ..Query::default() }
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

    pub async fn fetch_from(&self, workspace: &Workspace, record: &BuildHistory) -> Result<Receipt> {
        workspace.refuse_foreign_name(record)?;
        let mut receipt = self.among(record)?.clone();
        let named = record.published.as_ref() == Some(&receipt.build);
        workspace.fetch(&mut receipt, named).await.map(|()| receipt)
    }

    pub async fn receipt(&self, workspace: &Workspace) -> Result<Receipt> {
        self.among(&self.record(workspace).await?).cloned()
    }

    pub fn among<'a>(&self, record: &'a BuildHistory) -> Result<&'a Receipt> {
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
