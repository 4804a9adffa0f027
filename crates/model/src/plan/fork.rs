//! How a fork of a template starts, and the files that bake this into the result.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tmpl_base::error::Result;
use tmpl_trace::tree::ProjectPath;

use super::env_expansion::Expander;
use super::{Inherited, Section};
use crate::guest::{self, quote};
use crate::project::{Env, Hook, Template};
use crate::strict_shell;

/// Set by an image's configuration, so that its entrypoint can tell when a runtime has not read that.
pub const CONFIGURED: &str = "TMPL_IMAGE_CONFIG";
/// bash refuses to set these, and as `sh` it would end for that.
const READ_ONLY: [&str; 6] = ["BASHOPTS", "BASH_VERSINFO", "EUID", "PPID", "SHELLOPTS", "UID"];
const TIMEOUT: Duration = Duration::from_secs(120);

/// `[fork]` with everything inherited.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fork {
    pub user: Option<String>,
    pub cwd: Option<String>,
    /// The base's `ENV`, then `[env]`, then `[fork] env`.
    pub env: Env,
    /// The oldest ancestor's first. Each is ready before the next starts.
    pub stages: Vec<Stage>,
    /// For all stages together.
    pub timeout_seconds: f64,
    /// The Compose file of the services that run beside a fork.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compose: Option<ProjectPath>,
    /// What came from the base. A plan cannot know that, and a build of tmpl 0.1 took nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inherited: Option<Inherited>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stage {
    pub start: Option<String>,
    pub ready: Option<String>,
}

impl Fork {
    pub(super) fn inherit(lineage: &[&Template], env: &Env, expander: Expander) -> Result<Self> {
        let forks = || lineage.iter().map(|template| &template.fork);
        let mut env = env.clone();
        env.remove(CONFIGURED);
        let text = |hook: &Option<Hook>| hook.as_ref().map(|hook| hook.text.clone());
        forks().try_for_each(|fork| expander.overlay(&mut env, &fork.env))?;
        let stages = forks().filter(|fork| fork.start.is_some() || fork.ready.is_some());
        Ok(Self {
            user: forks().rev().find_map(|fork| fork.user.clone()),
            cwd: forks().rev().find_map(|fork| fork.cwd.clone()),
            stages: stages.map(|fork| Stage { start: text(&fork.start), ready: text(&fork.ready) }).collect(),
            timeout_seconds: forks().rev().find_map(|fork| fork.timeout).unwrap_or(TIMEOUT).as_secs_f64(),
            compose: forks().rev().find_map(|fork| fork.compose.clone()),
            inherited: None,
            env,
        })
    }

    /// A plan's fork, with all that it leaves open taken from the base.
    pub fn on(&self, base: Inherited) -> Self {
        let mut env = base.env.clone();
        env.extend(self.env.clone());
        // The plan took the base to have the usual PATH.
        if let Some((path, baked)) = env.get_mut("PATH").zip(base.env.get("PATH")) {
            *path = path.replace(&guest::plain_env()["PATH"], baked);
        }
        Self {
            user: self.user.clone().or_else(|| base.user.clone()),
            cwd: self.cwd.clone().or_else(|| base.cwd.clone()),
            timeout_seconds: base
                .timeout_seconds
                .filter(|_| self.timeout() == TIMEOUT)
                .unwrap_or(self.timeout_seconds),
            inherited: Some(base),
            env,
            ..self.clone()
        }
    }

    pub fn base(&self) -> Inherited {
        self.inherited.clone().unwrap_or_default()
    }

    /// Whether a fork has any `start` or `ready`.
    pub fn has_stages(&self) -> bool {
        self.first_stage() + self.stages.len() > 0
    }

    /// The base's own come before it.
    fn first_stage(&self) -> usize {
        self.inherited.as_ref().map_or(0, |base| base.stages)
    }

    /// Where `start` and `ready` have their inputs.
    pub fn inputs_folder(&self) -> String {
        format!("/etc/tmpl/src/{}", self.first_stage())
    }

    pub fn timeout(&self) -> Duration {
        Duration::try_from_secs_f64(self.timeout_seconds).unwrap_or(TIMEOUT)
    }

    pub(super) fn describe(&self, base_env: &Env, section: &mut Section) {
        let Self { user, cwd, env, stages, timeout_seconds, compose, inherited: _ } = self;
        for (name, value) in env.iter().filter(|(name, value)| base_env.get(*name) != Some(value)) {
            section.set(format!("env:{name}"), value);
        }
        section.set_some("fork.user", user.as_ref());
        section.set_some("fork.compose", compose.as_ref());
        section.set_some("fork.cwd", cwd.as_ref());
        section.set("fork.timeout", format!("{timeout_seconds}s"));
        if !stages.is_empty() {
            section.uses(&[strict_shell::HELPERS]);
        }
        for (index, Stage { start, ready }) in stages.iter().enumerate() {
            let number = if index == 0 { String::new() } else { format!(".{}", index + 1) };
            section.set_some(&format!("fork.start{number}"), start.as_ref());
            section.set_some(&format!("fork.ready{number}"), ready.as_ref());
        }
    }

    /// The files of `/etc/tmpl`.
    pub fn bake(&self, base_env: &Env) -> BTreeMap<String, String> {
        let (user, cwd) = (self.user.as_deref().unwrap_or("root"), self.cwd.as_deref().unwrap_or("/"));
        let settings =
            format!("user={}\ncwd={}\ntimeout={}\n", quote(user), quote(cwd), self.timeout_seconds);
        let mut files = BTreeMap::from([
            ("boot".to_owned(), guest::BOOT.text.to_owned()),
            ("enter".into(), guest::ENTER.text.into()),
            ("fork".into(), settings),
            ("defaults".into(), self.env.iter().map(|(name, value)| export(name, value, false)).collect()),
            ("env".into(), self.login_exports(base_env)),
        ]);
        // The base's stages keep the helpers that they were written for.
        let helpers = format!("stages/{:03}.strict.sh", self.first_stage());
        for (number, Stage { start, ready }) in (self.first_stage()..).zip(&self.stages) {
            for (kind, text) in [("start", start), ("ready", ready)] {
                let (file, text) = (format!("{number:03}.{kind}"), text.as_deref().unwrap_or_default());
                let strict = strict_shell::rewritten(
                    text,
                    &format!("/etc/tmpl/{helpers}"),
                    &format!("/run/tmpl-{file}"),
                );
                if strict.is_some() {
                    files.insert(helpers.clone(), strict_shell::HELPERS.text.to_owned());
                }
                let source =
                    reads_project(text).then(|| format!("export TMPL_SRC={}; ", self.inputs_folder()));
                files.insert(
                    format!("stages/{file}"),
                    source.unwrap_or_default() + strict.as_deref().unwrap_or(text),
                );
            }
        }
        files
    }

    /// For `start` and login shells. The base's variables yield to those that are there, as its `HOME` must.
    /// They keep their own PATH unless the base or the template has one.
    fn login_exports(&self, base_env: &Env) -> String {
        let plain = guest::plain_env();
        let line = |(name, value): (&String, &String)| match base_env.get(name) == Some(value) {
            true if plain.get(name) == Some(value) => String::new(),
            is_bases => export(name, value, !is_bases || name == "PATH"),
        };
        self.env.iter().map(line).collect()
    }
}

/// Whether the text of a `start` or a `ready` has inputs.
pub(super) fn reads_project(text: &str) -> bool {
    text.contains("TMPL_SRC")
}

/// A line of shell, or nothing for a name that an image may have and a shell may not.
fn export(name: &str, value: &str, replace: bool) -> String {
    let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let unless = if replace { String::new() } else { format!("[ -n \"${{{name}+set}}\" ] || ") };
    match is_plain {
        false => String::new(),
        true if READ_ONLY.contains(&name) => {
            format!("{unless}command export {name}={} 2>/dev/null || :\n", quote(value))
        }
        true => format!("{unless}export {name}={}\n", quote(value)),
    }
}
