//! What each service does with a request that it allows.

use std::io;

use serde_json::{Value, json};

use super::Service::*;
use super::State;
use super::wire::Message;
use crate::support::registry::digest;

const GITLAB_MANIFEST: usize = 256_000;
/// Far fewer than any service's, so that every list has pages.
const TAGS_A_PAGE: usize = 3;

impl State {
    pub(super) fn serve_content(
        &mut self,
        request: &Message,
        repository: &str,
        kind: &str,
        rest: &str,
    ) -> io::Result<Message> {
        let (method, exists) = (request.method(), self.repositories.contains(repository));
        let reads = matches!(method, "GET" | "HEAD");
        let forbidden =
            || Message::error(403, "UNAUTHORIZED", "The client does not have permission for manifest");
        if self.body_limit.is_some_and(|limit| request.body.len() > limit) {
            return Ok(Message::answer(413, "<html><title>413 Request Entity Too Large</title></html>"));
        }
        if self.forbidden.iter().any(|it| request.target().contains(it)) {
            return Ok(match self.service {
                Harbor => Message::error(412, "PROJECTPOLICYVIOLATION", "it has not been scanned"),
                _ => Message::error(403, "DENIED", "blocked by the download policy"),
            });
        }
        match (self.service, kind, method) {
            (Ecr, ..) if !exists => {
                let words = format!(
                    "The repository with name '{repository}' does not exist in the registry with id '1'"
                );
                Ok(Message::error(404, "NAME_UNKNOWN", &words))
            }
            (Artifactory, ..) if reads && !exists => Ok(forbidden()),
            // It keeps a manifest in its tag's folder, so one that has lost its tags is gone. A virtual
            // repository then asks a member that the user may not read.
            (Artifactory, "manifests", _) if reads && !self.has(repository, rest) => Ok(forbidden()),
            (Ecr | Ghcr, "blobs", "DELETE") => {
                Ok(Message::error(405, "UNSUPPORTED", "The operation is unsupported."))
            }
            (_, "manifests", "PUT") => self.put_manifest(request, repository, rest),
            (_, "manifests", "DELETE") => self.delete_manifest(request, repository, rest),
            (_, "manifests", _) => self.get_manifest(request),
            (_, "tags", _) => self.list_tags(request, repository),
            (Harbor | Artifactory, "blobs", "GET") => self.forward(request),
            (_, "blobs", "GET") => {
                let signed = format!("http://{}{}?signature=s1gned", self.hosts[1], request.target());
                Ok(Message::answer(307, "").with("location", signed))
            }
            (_, "blobs", "PUT") if self.uploads_to_drop > 0 => {
                self.uploads_to_drop -= 1;
                Ok(Message::error(404, "BLOB_UPLOAD_UNKNOWN", "blob upload unknown to registry"))
            }
            (ArtifactRegistry | Ecr, "blobs", "PATCH") => Ok(Message::answer(405, "")),
            // ECR mounts nothing, and begins an upload instead.
            (Ecr, "blobs", "POST") => {
                request.forward(&self.hosts[2], &format!("/v2/{repository}/blobs/uploads/"))
            }
            _ => self.forward(request),
        }
    }

    /// Like S3, it refuses a signed address that comes with credentials too.
    pub(super) fn serve_storage(&mut self, request: &Message) -> io::Result<Message> {
        if request.header("authorization").is_some() {
            self.violations.push("the storage service was sent credentials".into());
            return Ok(Message::answer(
                400,
                "<Error><Message>Only one auth mechanism allowed</Message></Error>",
            ));
        }
        self.forward(request)
    }

    fn forward(&self, request: &Message) -> io::Result<Message> {
        request.forward(&self.hosts[2], request.target())
    }

    fn has(&self, repository: &str, version: &str) -> bool {
        let mut own =
            self.written.iter().filter_map(|(at, digest)| Some((at.strip_prefix(repository)?, digest)));
        own.any(|(at, digest)| at.strip_prefix(':').is_some_and(|at| at == version || digest == version))
    }

    fn get_manifest(&mut self, request: &Message) -> io::Result<Message> {
        let answer = self.forward(request)?;
        if request.method() == "GET" && answer.status() == 200 {
            if self.pull_limit.is_some_and(|limit| self.pulls >= limit) {
                return Ok(
                    Message::answer(429, "You have reached your pull rate limit.").with("retry-after", 0)
                );
            }
            self.pulls += 1;
        }
        Ok(match self.pull_limit {
            Some(limit) => answer.with("ratelimit-remaining", format!("{};w=21600", limit - self.pulls)),
            None => answer,
        })
    }

    fn put_manifest(&mut self, request: &Message, repository: &str, version: &str) -> io::Result<Message> {
        let (at, digest) = (format!("{repository}:{version}"), digest(&request.body));
        if self.service == GitLab && request.body.len() > GITLAB_MANIFEST {
            return Ok(Message::error(400, "MANIFEST_SIZE_LIMIT", "payload size limit exceeded"));
        }
        if self.immutable_tags && self.written.get(&at).is_some_and(|old| *old != digest) {
            return Ok(match self.service {
                Harbor => Message::error(412, "PRECONDITION", &format!("'{at}' configured as immutable")),
                Quay => Message::error(409, "TAG_IMMUTABLE", "tag is immutable and cannot be overwritten"),
                Ecr => Message::error(
                    400,
                    "TAG_INVALID",
                    "it cannot be overwritten because the repository is immutable.",
                ),
                _ => Message::error(403, "DENIED", "this tag cannot be updated due to immutability settings"),
            });
        }
        // Only the specification's own media types are taken everywhere.
        let text = String::from_utf8_lossy(&request.body);
        if text.split("\"mediaType\":\"").skip(1).any(|kind| !kind.starts_with("application/vnd.oci.image."))
        {
            return Ok(Message::error(400, "MANIFEST_INVALID", "unknown media type"));
        }
        let answer = self.forward(request)?;
        if answer.status() == 201 {
            self.repositories.insert(repository.into());
            self.written.insert(at, digest);
        }
        Ok(answer)
    }

    fn delete_manifest(&mut self, request: &Message, repository: &str, version: &str) -> io::Result<Message> {
        self.deletions += 1;
        let is_tag = !version.starts_with("sha256:");
        let is_tagged = self.written.iter().any(|(at, digest)| digest == version && !at.ends_with(version));
        let unsupported = |status| Ok(Message::error(status, "UNSUPPORTED", "The operation is unsupported."));
        match self.service {
            Ghcr | DockerHub => unsupported(405),
            ArtifactRegistry if is_tag => {
                self.written.remove(&format!("{repository}:{version}"));
                Ok(Message::answer(202, ""))
            }
            ArtifactRegistry if is_tagged => Ok(Message::error(400, "DANGLING_TAG", "it still has a tag")),
            _ if is_tag => unsupported(400),
            _ => {
                self.written.retain(|_, digest| digest != version);
                self.forward(request)
            }
        }
    }

    fn list_tags(&self, request: &Message, repository: &str) -> io::Result<Message> {
        let all = request.forward(&self.hosts[2], &format!("/v2/{repository}/tags/list"))?;
        if all.status() != 200 {
            return Ok(all);
        }
        let tags = serde_json::from_slice::<Value>(&all.body).unwrap()["tags"].take();
        let mut tags = serde_json::from_value::<Option<Vec<String>>>(tags).unwrap().unwrap_or_default();
        let last = request.parameters("last").pop().unwrap_or_default();
        tags.retain(|tag| *tag > last);
        tags.sort();
        let page = &tags[..tags.len().min(TAGS_A_PAGE)];
        let mut listed: Vec<_> = page.iter().map(|tag| json!(tag)).collect();
        // Artifactory has been seen to list digests, and Nexus nulls.
        if self.service == Artifactory {
            listed.extend([json!(digest(b"")), Value::Null]);
        }
        let answer = Message::answer(200, json!({ "name": repository, "tags": listed }));
        let origin = if self.service == Ecr { format!("http://{}", self.hosts[0]) } else { String::new() };
        Ok(match page.last().filter(|_| page.len() < tags.len()) {
            Some(last) => {
                answer.with("link", format!("<{origin}/v2/{repository}/tags/list?last={last}>; rel=\"next\""))
            }
            None => answer,
        })
    }
}
