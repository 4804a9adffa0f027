//! How a fork of a template starts, and the files that bake this into the result.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Section, overlay_env};
use crate::guest::{self, quote};
use crate::project::{Env, Template};
use crate::strict;
use crate::tree::ProjectPath;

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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stage {
    pub start: Option<String>,
    pub ready: Option<String>,
}

impl Fork {
    pub(super) fn inherit(lineage: &[&Template], env: &Env) -> Self {
        let forks = || lineage.iter().map(|template| &template.fork);
        let mut env = env.clone();
        forks().for_each(|fork| overlay_env(&mut env, &fork.env));
        let stages = forks().filter(|fork| fork.start.is_some() || fork.ready.is_some());
        Self {
            user: forks().rev().find_map(|fork| fork.user.clone()),
            cwd: forks().rev().find_map(|fork| fork.cwd.clone()),
            stages: stages
                .map(|fork| Stage { start: fork.start.clone(), ready: fork.ready.clone() })
                .collect(),
            timeout_seconds: forks().rev().find_map(|fork| fork.timeout).unwrap_or(TIMEOUT).as_secs_f64(),
            compose: forks().rev().find_map(|fork| fork.compose.clone()),
            env,
        }
    }

    pub fn timeout(&self) -> Duration {
        Duration::try_from_secs_f64(self.timeout_seconds).unwrap_or(TIMEOUT)
    }

    /// Describes itself in `section`, and returns the files of `/etc/tmpl`.
    pub(super) fn bake(&self, base_env: &Env, section: &mut Section) -> BTreeMap<String, String> {
        let Self { user, cwd, env, stages, timeout_seconds, compose } = self;
        let mut files = BTreeMap::from([("boot".to_owned(), guest::BOOT.text.to_owned())]);
        files.insert("enter".into(), guest::ENTER.text.to_owned());

        // Login shells source this too, and should keep their own PATH unless the template sets one.
        let mut exports = String::new();
        for (name, value) in env.iter().filter(|(name, value)| base_env.get(*name) != Some(value)) {
            section.set(format!("env:{name}"), value);
            exports += &format!("export {name}={}\n", quote(value));
        }
        files.insert("env".into(), exports);

        section.set("fork.timeout", format!("{timeout_seconds}s"));
        section.set_some("fork.user", user.as_ref());
        section.set_some("fork.compose", compose.as_ref());
        section.set_some("fork.cwd", cwd.as_ref());
        let (user, cwd) = (user.as_deref().unwrap_or("root"), cwd.as_deref().unwrap_or("/"));
        files.insert("fork".into(), format!("user={}\ncwd={}\n", quote(user), quote(cwd)));

        for (index, Stage { start, ready }) in stages.iter().enumerate() {
            for (kind, text) in [("start", start), ("ready", ready)] {
                let field =
                    if index == 0 { format!("fork.{kind}") } else { format!("fork.{kind}.{}", index + 1) };
                section.set_some(&field, text.as_ref());
                let (file, text) = (format!("{index:03}.{kind}"), text.as_deref().unwrap_or_default());
                let strict =
                    strict::rewritten(text, "/etc/tmpl/stages/strict.sh", &format!("/run/tmpl-{file}"));
                if strict.is_some() {
                    section.uses(&[strict::HELPERS]);
                    files.insert("stages/strict.sh".into(), strict::HELPERS.text.to_owned());
                }
                files.insert(format!("stages/{file}"), strict.unwrap_or_else(|| text.to_owned()));
            }
        }
        files
    }
}
