//! Folders that last from one machine to the next, for steps' `cache` and for `--cache`.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use tmpl_base::digest::Digest;

use super::values::{GuestPath, duration};
use super::{Network, Project};

/// A guest folder whose contents last between this project's machines, and enter no snapshot.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Cache {
    pub path: String,
    /// Machines with the same `users` share a cache if they give the same path and key.
    pub key: String,
    /// The key of the cache that a new one starts as a copy of.
    pub fallback: Option<String>,
    /// A cache that is older than this starts anew.
    pub ttl: Option<Duration>,
    users: Users,
}

/// Who may have a cache. No bytes pass from one of these to another, not even through a `fallback`.
#[derive(Clone, Debug)]
enum Users {
    /// Those of a project in which no step has a cache at that path.
    Forks,
    /// Those of a project in which one has.
    ForksBesideSteps,
    /// The steps that have exactly the secrets of these names. A pinned step shares with pinned ones only, since its
    /// lock would lack whatever another had fetched for it.
    Steps { secrets: BTreeSet<String>, pinned: bool },
}

impl Cache {
    pub fn for_step(self, secrets: &[String], network: Network) -> Self {
        let (secrets, pinned) = (secrets.iter().cloned().collect(), network == Network::Pinned);
        Self { users: Users::Steps { secrets, pinned }, ..self }
    }

    pub fn for_fork(self, project: &Project) -> Self {
        let steps = project.templates.values().flat_map(|template| &template.steps);
        // A template that did not load may have such a step.
        let beside = steps.flat_map(|step| &step.caches).any(|cache| cache.path == self.path)
            || project.template_names().len() > project.templates.len();
        Self { users: if beside { Users::ForksBesideSteps } else { Users::Forks }, ..self }
    }

    pub fn sees_secrets(&self) -> bool {
        matches!(&self.users, Users::Steps { secrets, .. } if !secrets.is_empty())
    }

    /// Names the storage of this path under `key`. Format 1 stored steps' and forks' caches alike under
    /// the path and key alone, so such an id serves only forks, and only where no step can have written to it.
    pub fn id(&self, key: &str) -> String {
        let users = match &self.users {
            Users::Forks => Vec::new(),
            Users::ForksBesideSteps => vec!["forks"],
            Users::Steps { secrets, pinned } => [if *pinned { "pinned steps" } else { "steps" }]
                .into_iter()
                .chain(secrets.iter().map(String::as_str))
                .collect(),
        };
        Digest::of_fields([&self.path, key].into_iter().chain(users)).short()
    }
}

/// `PATH[,key=KEY][,fallback=KEY][,ttl=DURATION]`
impl FromStr for Cache {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(',').map(str::trim);
        let GuestPath(path) = parts.next().unwrap_or_default().to_owned().try_into()?;
        let path = path.trim_end_matches('/').to_owned();
        if path.is_empty() {
            return Err("the whole guest cannot be a cache; name a folder in it".into());
        }
        let mut cache = Self { path, key: String::new(), fallback: None, ttl: None, users: Users::Forks };
        for part in parts {
            match part.split_once('=') {
                Some(("key", key)) => cache.key = key.to_owned(),
                Some(("fallback", key)) => cache.fallback = Some(key.to_owned()),
                Some(("ttl", span)) => cache.ttl = Some(duration(span)?),
                _ => {
                    return Err(format!(
                        "`{part}` is no setting of a cache; write PATH,key=KEY,fallback=KEY,ttl=7d"
                    ));
                }
            }
        }
        Ok(cache)
    }
}

impl TryFrom<String> for Cache {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
