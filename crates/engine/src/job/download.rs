//! Gets a `download` step's file into the guest, and unpacks it.
//!
//! A remote guest fetches and unpacks for itself, since its line is far better than the one to it. Whatever it
//! cannot do is done here instead, so a step fails only where it would on any backend, and in the same words.

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use tmpl_archive::Repack;
use tmpl_backend::Machine;
use tmpl_backend::timeout::within;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Kind, Result};
use tmpl_fetch::net::shown;
use tmpl_model::guest::STAGE;
use tmpl_model::plan::{Job, Work};
use url::Url;

use crate::Run;
use crate::staging_tar::StagingTar;

const PAYLOAD: &str = "payload";
const ARCHIVE: &str = "archive";
/// Set aside for names that only a local network knows.
const LOCAL_DOMAINS: [&str; 5] = [".localhost", ".local", ".internal", ".lan", ".home.arpa"];

pub struct Download<'a> {
    job: &'a Job,
    url: &'a str,
    sha256: &'a Digest,
    /// How many folders to strip, if it is to be unpacked.
    unpack: Option<usize>,
    source: Source,
}

enum Source {
    /// In this machine's cache.
    Here(PathBuf),
    Public(Url),
}

impl Download<'_> {
    /// What the file is called in the stage.
    fn name(&self) -> &'static str {
        if self.unpack.is_some() { ARCHIVE } else { PAYLOAD }
    }
}

impl<'a> Run<'a> {
    /// Fetches the file now, unless the guest can.
    pub(super) async fn prepare_download(&self, job: &'a Job) -> Result<Option<Download<'a>>> {
        let Work::Download { url, sha256, unpack, strip, .. } = &job.work else { return Ok(None) };
        let is_mirrored = self.workspace.project.settings.mirrors.mirrored(url).is_some();
        let source = match if is_mirrored { Err("it comes from a mirror") } else { public(url) } {
            _ if !self.is_remote() => Source::Here(self.fetch_here(job, url, sha256).await?),
            Ok(url) => Source::Public(url),
            Err(why) => {
                self.note_sending(url, why);
                Source::Here(self.fetch_here(job, url, sha256).await?)
            }
        };
        Ok(Some(Download { job, url, sha256, unpack: unpack.then_some(*strip), source }))
    }

    /// Adds what can go with the job's other files.
    pub(super) fn stage_download(&self, download: &Download, stage: &mut StagingTar) -> io::Result<()> {
        match &download.source {
            Source::Public(url) => stage.text(&format!("{}.url", download.name()), 0o600, url.as_str()),
            Source::Here(_) if download.unpack.is_some() && !self.is_remote() => Ok(()),
            Source::Here(path) => stage_file(stage, download.name(), path),
        }
    }

    /// Once the stage is in the guest: sees to it that its `payload` is what the step places.
    pub(super) async fn finish_download(&self, machine: &dyn Machine, download: &Download<'_>) -> Result<()> {
        let &Download { job, url, sha256, unpack, .. } = download;
        let [archive, payload] = [ARCHIVE, PAYLOAD].map(|name| format!("{STAGE}/{name}"));
        if let Source::Public(_) = download.source {
            self.fetch_there(machine, download).await?;
        }
        let Some(strip) = unpack else { return Ok(()) };
        if let Some(guest) = machine.abilities().downloads {
            let why = match guest.extract(&archive, strip, &payload, job.timeout).await {
                Err(error) if error.kind() == Kind::Failed => error,
                extracted => return extracted,
            };
            self.workspace.ui().note(format!("unpacking {} on this machine: {why}", shown(url)));
            machine.run_internal(["rm", "-rf", &archive, &payload].map(String::from).into()).await?;
        }
        let path = match &download.source {
            Source::Here(path) => path.clone(),
            Source::Public(_) => self.fetch_here(job, url, sha256).await?,
        };
        let tar = self.repacked(File::open(path), "the download", Repack { strip, keep_owners: false });
        machine.put(&payload, tar.await?).await
    }

    async fn fetch_there(&self, machine: &dyn Machine, download: &Download<'_>) -> Result<()> {
        let &Download { job, url, sha256, .. } = download;
        let guest = machine
            .abilities()
            .downloads
            .ok_or_else(|| Error::failed("the machine cannot fetch a download"))?;
        let why = match guest.fetch(&format!("{STAGE}/{}", download.name()), job.timeout).await {
            Ok(received) if received == *sha256 => return Ok(()),
            // It may be a page that asks outsiders to log in.
            Ok(received) => format!("the sandbox got other bytes, with the checksum {received}"),
            Err(error) if error.kind() == Kind::Failed => format!("the sandbox cannot fetch it: {error}"),
            Err(error) => return Err(error),
        };
        self.note_sending(url, &why);
        let path = self.fetch_here(job, url, sha256).await?;
        let mut stage = StagingTar::at(self.workspace.home().spool()?, self.input_time(machine, job).await?);
        let tar = stage_file(&mut stage, download.name(), &path).and_then(|()| stage.finish());
        machine.put(STAGE, tar.context(|| "cannot pack the download")?).await
    }

    async fn fetch_here(&self, job: &Job, url: &str, sha256: &Digest) -> Result<PathBuf> {
        let url = self.workspace.project.settings.mirrors.redirect(url);
        let late = |limit| {
            Error::failed(format!("the download timed out after {limit}"))
                .hint("raise the step's `timeout`; the next run resumes where this one stopped")
        };
        let fetch = within(job.timeout, self.workspace.downloads().fetch(&url, sha256), late);
        self.workspace.interrupt().guard(fetch).await.map_err(|error| error.at(&job.place))
    }

    fn is_remote(&self) -> bool {
        self.workspace.backend.capabilities.is_remote
    }

    fn note_sending(&self, url: &str, why: &str) {
        self.workspace.ui().note(format!("sending {} from this machine: {why}", shown(url)));
    }
}

fn stage_file(stage: &mut StagingTar, name: &str, path: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    stage.file(name, 0o644, file.metadata()?.len(), file)
}

/// Whether anybody could fetch it, as far as its address tells.
pub fn is_public(url: &str) -> bool {
    public(url).is_ok()
}

/// The address, if it is fit to be given to another's machine, and means the same there.
pub fn public(url: &str) -> Result<Url, &'static str> {
    let url = Url::parse(url).map_err(|_| "its address is malformed")?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).trim_end_matches('.');
    // A public server has a name. A number is most often a neighbour's, and in the sandbox it would be another's.
    let is_named = host.parse::<IpAddr>().is_err() && host.contains('.');
    if !url.username().is_empty() || url.password().is_some() {
        Err("its address has credentials")
    } else if url.query().is_some() {
        Err("its address has a query, which may hold a secret")
    } else if !is_named || LOCAL_DOMAINS.iter().any(|domain| host.ends_with(domain)) {
        Err("its host has no public name")
    } else {
        Ok(url)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_plain_address_with_a_public_name_is_given_away() {
        for url in
            ["https://files.example.org/a b.zip#top", "http://Example.ORG.:8080", "http://local.example/@x"]
        {
            assert!(super::public(url).is_ok(), "{url}");
        }
        let hosts =
            ["me@a.example", ":pw@a.example", "a.example/x?", "10.1.2.3", "0x7f.1", "[::1]", "cache."];
        for host in hosts.into_iter().chain(["localhost", "nas.LOCAL", "files.corp.internal."]) {
            assert!(super::public(&format!("http://{host}")).is_err(), "{host}");
        }
    }
}
