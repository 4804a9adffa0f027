//! Where a checkout stands in its repository: which commit, after which others, and grown from which first one.

use std::path::Path;

use serde::{Deserialize, Serialize};
use tmpl_base::error::Result;
use tmpl_trace::git::Git;
use url::Url;

/// Enough for a clone that has not fetched for a while to find itself among them.
const ANCESTORS: usize = 100;
const SHORT_DIGITS: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Commit {
    /// Or its start.
    pub id: String,
    /// The starts of its nearest first parents, for a clone that lacks this commit.
    pub ancestors: Vec<String>,
    /// The repository's first commit, which a shallow clone does not know.
    pub root: Option<String>,
}

pub struct History {
    git: Git,
    pub head: Commit,
}

impl History {
    /// `None` outside a repository, and in one that has no commit yet.
    pub fn of(folder: &Path) -> Result<Option<Self>> {
        let Some(git) = Git::checkout_around(folder)? else { return Ok(None) };
        let facts = git.ask(&["rev-parse", "--is-shallow-repository", "--quiet", "--verify", "HEAD"])?;
        let Some((shallow, id)) = facts.as_deref().and_then(|facts| facts.split_once('\n')) else {
            return Ok(None);
        };
        let line = git.run(["rev-list", "--first-parent", id, "--"])?;
        let line = String::from_utf8_lossy(&line);
        let ancestors = line.lines().skip(1).take(ANCESTORS).filter_map(|id| id.get(..SHORT_DIGITS));
        let head = Commit {
            id: id.to_owned(),
            ancestors: ancestors.map(String::from).collect(),
            root: line.lines().next_back().filter(|_| shallow == "false").map(String::from),
        };
        Ok(Some(Self { git, head }))
    }

    pub fn top(&self) -> &Path {
        self.git.folder()
    }

    /// The web address of the remote `origin`. Git only expands it, and asks no server.
    pub fn source(&self) -> Result<Option<String>> {
        Ok(self.git.ask(&["ls-remote", "--get-url", "origin"])?.and_then(|remote| web_address(&remote)))
    }

    /// Whether `older` is known to be an ancestor of `newer`, and not the same commit.
    pub fn precedes(&self, older: &Commit, newer: &Commit) -> Result<bool> {
        match (self.find(&older.id)?, self.find(&newer.id)?) {
            (Some(older), Some(newer)) => {
                Ok(older != newer
                    && self.git.ask(&["merge-base", "--is-ancestor", &older, &newer])?.is_some())
            }
            // A shallow clone is a CI job's, which was given its commit on purpose.
            _ if self.head.root.is_none() => Ok(false),
            _ => Ok(newer.ancestors.iter().any(|start| older.id.starts_with(start))),
        }
    }

    /// Whether this repository has grown from `root`, on any branch. `None` if it is too shallow to tell.
    pub fn descends_from(&self, root: &str) -> Result<Option<bool>> {
        match self.head.root.as_deref() {
            None => Ok(None),
            Some(own) => Ok(Some(own == root || self.find(root)?.is_some())),
        }
    }

    /// The whole id of a commit that this clone has. A receipt may come from anywhere, so only digits reach git.
    fn find(&self, id: &str) -> Result<Option<String>> {
        if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(None);
        }
        // A partial clone would otherwise ask its server for it.
        let git = self.git.clone().with("GIT_NO_LAZY_FETCH", "1");
        git.ask(&["rev-parse", "--quiet", "--verify", &format!("{id}^{{commit}}")])
    }
}

/// Without credentials. `None` for a folder, and for a host that is only an alias of this machine's.
fn web_address(remote: &str) -> Option<String> {
    let url = match remote.split_once(':')? {
        (_, rest) if rest.starts_with("//") => Url::parse(remote),
        (host, path) if !host.contains('/') => Url::parse(&format!("ssh://{host}/{path}")),
        _ => return None,
    };
    let url = url.ok()?;
    // An `@` further on means that a password with a `/` or a `?` was taken for something else.
    let (host, path) = (url.host_str()?, url.path().trim_matches('/'));
    if [Some(path), url.query(), url.fragment()].into_iter().flatten().any(|part| part.contains('@')) {
        return None;
    }
    let origin = match url.scheme() {
        "http" | "https" => url.origin().ascii_serialization(),
        "ssh" | "git" | "git+ssh" if host.contains('.') => {
            format!("https://{}", host.trim_start_matches("ssh."))
        }
        _ => return None,
    };
    Some(format!("{origin}/{}", path.strip_suffix(".git").unwrap_or(path)))
}

#[cfg(test)]
mod tests {
    use super::web_address;

    #[test]
    fn a_remote_becomes_a_web_address_with_no_secret() {
        for remote in [
            "git@git.example:acme/kits.git",
            "ssh://git@ssh.git.example:443/acme/kits",
            "https://ci:hunter2@git.example/acme/kits.git/?token=hunter2",
        ] {
            assert_eq!(web_address(remote).as_deref(), Some("https://git.example/acme/kits"), "{remote}");
        }
        for remote in
            ["origin", "/srv/a:b", "file:///srv/kits", "work:acme/kits", "https://me:hun/ter@git.example/a"]
        {
            assert_eq!(web_address(remote), None, "{remote}");
        }
    }
}
