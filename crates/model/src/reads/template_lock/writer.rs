//! Writes a template's lock: sorted, with one fact a line, so that a review can read it and git can merge it.

use std::collections::BTreeMap;

use serde::Serialize;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::{remove_if_present, write_durably};
use toml_writer::ToTomlKey;

use super::{Contents, FORMAT, MAX_FACTS, TemplateLock, too_many_facts};
use crate::fetches::MAX_FETCHES;
use crate::project::Project;

const HEADER: &str = "# What this template reads and fetches. Written by `tmpl build`; commit it.\n";

impl TemplateLock {
    /// Returns whether that has changed the file.
    pub(super) fn replace(&self, project: &Project, contents: Contents) -> Result<bool> {
        if contents == self.contents {
            return Ok(false);
        }
        let path = project.folder.join(&self.file);
        if contents.step.is_empty() && contents.check.is_empty() {
            return remove_if_present(&path).map(|()| true);
        }
        let jobs = || contents.step.values().chain(contents.check.values());
        let mut paths = jobs().flat_map(|job| job.files.values().flat_map(BTreeMap::keys));
        paths.nth(MAX_FACTS).map_or(Ok(()), |path| Err(too_many_facts(path)))?;
        if jobs().flat_map(|job| job.fetches.values()).map(BTreeMap::len).sum::<usize>() > MAX_FETCHES {
            return Err(Error::usage(format!("{} would pass the limit of 20,000 fetches", self.file))
                .hint("move some steps to a parent template, which has a lock of its own"));
        }
        let text = render(&contents).context(|| format!("cannot write {}", self.file))?;
        write_durably(&path, text.as_bytes()).map(|()| true)
    }
}

fn render(contents: &Contents) -> Result<String, toml::ser::Error> {
    let mut text = format!("{HEADER}version = {}\n", FORMAT.version);
    for (kind, jobs) in [("step", &contents.step), ("check", &contents.check)] {
        for (name, job) in jobs {
            let job_key = format!("{kind}.{}", key(name));
            for (arch, files) in &job.files {
                table(&mut text, &format!("{job_key}.files.{arch}"), files)?;
            }
            for (scope, fetches) in &job.fetches {
                table(&mut text, &format!("{job_key}.fetches.{}", key(&scope.to_string())), fetches)?;
            }
        }
    }
    Ok(text)
}

fn table(
    text: &mut String,
    name: &str,
    entries: &BTreeMap<impl ToString, impl Serialize>,
) -> Result<(), toml::ser::Error> {
    *text += &format!("\n[{name}]\n");
    for (name, value) in entries {
        *text += &format!("{} = ", key(&name.to_string()));
        value.serialize(toml::ser::ValueSerializer::new(text))?;
        text.push('\n');
    }
    Ok(())
}

fn key(name: &str) -> String {
    name.to_toml_key()
}
