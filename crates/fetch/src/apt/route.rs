//! Decides what an address that apt asks for means in a pinned state.

use std::collections::BTreeSet;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use reqwest::Url;
use tmpl_base::error::Result;

use super::dependencies::Package;
use super::pinned_files::{Pinned, Suite};
use super::release::checksums;
use crate::net::shown;

pub enum Route {
    /// The suite's `InRelease`.
    Release(Vec<u8>),
    File(PathBuf),
    /// It would be part of a pinned suite, which has no such file.
    Absent,
    /// The pin does not cover it.
    Elsewhere,
}

/// Whether a path of the archive is that of a package, or of a part of a source package.
pub fn is_package(path: &str) -> bool {
    !path.starts_with("dists/") || path.contains("/pool/") || path.ends_with(".deb")
}

impl Pinned {
    pub async fn route(&self, url: &str) -> Result<Route> {
        let Some(path) = self.path_in_archive(&shown(url)) else { return Ok(Route::Elsewhere) };
        let Some(below) = path.strip_prefix("dists/") else { return self.route_pool(&path).await };
        // Some archives, such as Docker's, have each suite's pool in its folder.
        if is_package(&path)
            && let found @ Route::File(_) = self.route_pool(&path).await?
        {
            return Ok(found);
        }
        // The longest name, since `buster/updates` lies within the folder of `buster`.
        let within = self
            .suites
            .iter()
            .filter_map(|suite| Some((suite, below.strip_prefix(&suite.source.suite)?.strip_prefix('/')?)));
        match within.min_by_key(|(_, file)| file.len()) {
            Some((suite, file)) => self.route_suite(suite, file).await,
            None => Ok(Route::Elsewhere),
        }
    }

    pub fn is_snapshot(&self, url: &str) -> bool {
        self.suites.iter().any(|suite| suite.source.snapshot.strip_from(&shown(url)).is_some())
    }

    /// The addresses of the archive that the user chose.
    fn servers(&self) -> impl Iterator<Item = String> {
        self.suites.iter().flat_map(|Suite { source, .. }| {
            let mirrors = self.archives.mirrors.of(&self.pin.archive, source);
            mirrors.into_iter().chain([source.snapshot.at(self.pin.date)])
        })
    }

    /// Those servers' hosts, and the distribution's own domain.
    pub fn hosts(&self) -> BTreeSet<String> {
        let hosts =
            self.servers().filter_map(|server| Some(Url::parse(&server).ok()?.host_str()?.to_owned()));
        hosts.chain(self.pin.archive.known().map(|known| known.domain.to_owned())).collect()
    }

    /// Whether it names a file of the archive on one of those servers. Nothing else on that server
    /// counts, nor does a path that the server might read as leading out of the archive.
    pub fn is_on_mirror(&self, url: &str) -> bool {
        let in_archive = |path: &str| {
            let path = percent_decode_str(path).decode_utf8_lossy();
            ["/dists/", "/pool/"].iter().any(|folder| path.starts_with(folder))
                && !path.contains("/..")
                && path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+~:".contains(c))
        };
        self.servers()
            .any(|server| url.strip_prefix(shown(&server).trim_end_matches('/')).is_some_and(in_archive))
    }

    /// A script may point apt at a mirror, or at the distribution's own servers: it still gets the pin.
    fn path_in_archive(&self, url: &str) -> Option<String> {
        let archive = &self.pin.archive;
        let at_snapshot = || self.suites.iter().find_map(|suite| suite.source.snapshot.strip_from(url));
        let at_mirror = || {
            let mut mirrors =
                self.suites.iter().flat_map(|suite| self.archives.mirrors.of(archive, &suite.source));
            let place = url.split_once("://")?.1;
            mirrors
                .find_map(|mirror| place.strip_prefix(shown(&mirror).split_once("://")?.1)?.strip_prefix('/'))
        };
        let at_home = || {
            let known = archive.known()?;
            let (host, path) =
                url.split_once("://")?.1.split_once('/').filter(|(host, _)| known.owns_host(host))?;
            let (folder, rest) = path.split_once('/')?;
            // These two servers also have their archive at the top.
            if ["dists", "pool"].contains(&folder)
                && matches!(host.split('.').next(), Some("security" | "ports"))
            {
                return Some(path);
            }
            matches!(folder.strip_prefix(known.name)?, "" | "-security" | "-ports").then_some(rest)
        };
        let path = at_snapshot().or_else(at_mirror).or_else(at_home)?;
        Some(percent_decode_str(path.trim_start_matches('/')).decode_utf8_lossy().into_owned())
    }

    async fn route_suite(&self, suite: &Suite, file: &str) -> Result<Route> {
        if matches!(file, "Release" | "Release.gpg") {
            return Ok(Route::Absent);
        }
        let release = self.release(suite).await?;
        if file == "InRelease" {
            return Ok(Route::Release(release.bytes.clone()));
        }
        let listed = match file.split_once("by-hash/SHA256/") {
            Some((folder, hash)) => (release.files.iter())
                .find(|(name, wanted)| name.starts_with(folder) && hash.parse() == Ok(wanted.sha256)),
            None => release.files.get_key_value(file),
        };
        match listed {
            Some((name, wanted)) => self.listed(suite, name, *wanted).await.map(Route::File),
            None => Ok(Route::Absent),
        }
    }

    /// Looks in the indexes that the path hints at. apt may have read them in an earlier step, and a
    /// script may have added a component or an architecture.
    async fn route_pool(&self, path: &str) -> Result<Route> {
        let (folder, file) = path.rsplit_once('/').unwrap_or(("", path));
        let mut components = self.pin.archive.components();
        components.extend(folder.split('/').take(4));
        let kinds = match file.strip_suffix(".deb").map(|stem| stem.rsplit('_').next().unwrap_or_default()) {
            Some(arch) => vec![format!("binary-{}/Packages", self.arch), format!("binary-{arch}/Packages")],
            None => vec!["source/Sources".to_owned()],
        };
        for (position, kind) in kinds.iter().enumerate() {
            for component in &components {
                for suite in &self.suites {
                    if position > 0 && kind.contains("-all/") && !self.release(suite).await?.keeps_all_apart()
                    {
                        continue;
                    }
                    let Some(index) = self.index(suite, &format!("{component}/{kind}")).await? else {
                        continue;
                    };
                    let binary =
                        index.find("Filename", path)?.pop().map(|stanza| Package { suite, stanza }.wanted());
                    let sources = index.find("Directory", folder)?;
                    let mut parts =
                        sources.iter().flat_map(|stanza| checksums(stanza.get("Checksums-Sha256")));
                    let source = parts.find(|(name, _)| *name == file).map(|(_, wanted)| wanted);
                    if let Some(wanted) = binary.transpose()?.or(source) {
                        return self.package(suite, path, wanted, true).await.map(Route::File);
                    }
                }
            }
        }
        Ok(Route::Elsewhere)
    }
}
