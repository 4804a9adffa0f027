//! Tells what is not there from what may not be read. Docker Hub, GHCR and Quay deny a repository that does
//! not exist, and Artifactory a tag as well, just as they deny wrong credentials.

use reqwest::StatusCode;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Result};
use tmpl_model::pin::{HUB, Reference};

use super::errors::Failure;
use super::manifests::Head;
use super::{Client, Fetched};

pub enum Lookup<T = Fetched> {
    Found(T),
    Absent,
    /// The credentials are good, and the whole repository is denied to them: it is new, or somebody else's.
    Hidden(Error),
}

impl<T> Lookup<T> {
    /// For one who is not about to create the repository.
    pub fn seen(self) -> Result<Option<T>> {
        match self {
            Self::Found(found) => Ok(Some(found)),
            Self::Absent => Ok(None),
            Self::Hidden(denial) => Err(denial),
        }
    }
}

impl Client {
    pub async fn look_up(&self, reference: &Reference) -> Result<Lookup> {
        let found = match self.retry(reference, async || self.current(reference).await).await {
            Ok(bytes) => bytes.map_or(Lookup::Absent, Lookup::Found),
            Err(failure) => self.behind(reference, failure).await?,
        };
        Ok(match found {
            Lookup::Found(bytes) => Lookup::Found(Fetched::of(bytes, reference)?),
            Lookup::Absent => Lookup::Absent,
            Lookup::Hidden(denial) => Lookup::Hidden(denial),
        })
    }

    /// Whether these credentials can see it. It costs no pull.
    pub async fn has_image(&self, reference: &Reference) -> Result<bool> {
        let ask = async || match self.head(reference).await? {
            Head::Unanswered => Ok(self.get(reference).await?.is_some()),
            head => Ok(!matches!(head, Head::Absent)),
        };
        match self.retry(reference, ask).await {
            Ok(has) => Ok(has),
            // An image that was built here under a bare name is looked for there, with or without a login.
            Err(failure) if reference.host == HUB && failure.has_status(StatusCode::UNAUTHORIZED) => {
                Ok(false)
            }
            Err(failure) => Ok(matches!(self.behind(reference, failure).await?, Lookup::Found(_))),
        }
    }

    /// What a failure to read a manifest means.
    async fn behind(&self, reference: &Reference, failure: Failure) -> Result<Lookup<Vec<u8>>> {
        if !failure.is_denial() {
            return Err(self.explain(reference, "read", failure));
        }
        let holds = self.repository(reference, |repository| repository.holds);
        let denial = match failure {
            // The list would be refused the same token.
            Failure::Refusal(ref refusal) if refusal.at_login => Err(failure),
            _ => self.list(reference).await?,
        };
        let is_absent = match (denial, holds) {
            (Ok(tags), _) if reference.digest.is_none() => !tags.contains(&reference.version()),
            // No list has digests, so the registry is asked how it answers for one that it cannot have.
            (Ok(_), _) => !self.answers(&reference.pinned(Digest::of("absent"))).await?,
            (Err(_), Some(held)) => self.answers(&reference.pinned(held)).await?,
            (Err(denial), None) => {
                let denial = self.explain(reference, "read", denial);
                if self.host(reference, |host| host.session.source()).is_none() {
                    return Err(denial);
                }
                return self.check_login(reference).await.map(|_| Lookup::Hidden(denial));
            }
        };
        if is_absent {
            return Ok(Lookup::Absent);
        }
        // Only the answer to a GET has the registry's words.
        let bytes = self.insist(reference, "read", async || self.get(reference).await).await?;
        Ok(bytes.map_or(Lookup::Absent, Lookup::Found))
    }

    /// Whether a HEAD is not denied.
    async fn answers(&self, reference: &Reference) -> Result<bool> {
        match self.retry(reference, async || self.head(reference).await).await {
            Ok(_) => Ok(true),
            Err(failure) if failure.is_denial() => Ok(false),
            Err(failure) => Err(self.explain(reference, "read", failure)),
        }
    }
}
