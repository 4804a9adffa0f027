//! The files of one pinned state, each from the cache, a mirror or the snapshot archive, in that order.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tmpl_archive::decompress;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::target::Arch;
use tmpl_model::pin::{AptPin, IndexPin, Source};
use tokio::sync::OnceCell;

use super::index::Index;
use super::release::Release;
use super::route::is_package;
use super::shared_state::{Archives, Attempts, address};
use super::snapshots::Moment;
use crate::net::{FetchError, Wanted};

pub struct Pinned {
    pub archives: Archives,
    pub pin: AptPin,
    pub arch: Arch,
    pub suites: Vec<Suite>,
}

pub struct Suite {
    pub source: Source,
    index: IndexPin,
    release: OnceCell<Release>,
    snapshot: OnceCell<Moment>,
}

impl Pinned {
    pub fn new(archives: &Archives, pin: &AptPin, arch: Arch) -> Result<Self> {
        let suite = |source: Source| {
            let missing = || {
                Error::usage(format!("the lock has no index for `{}`", source.suite))
                    .hint("run `tmpl lock --update`")
            };
            let index = *pin.indexes.get(&source.suite).ok_or_else(missing)?;
            Ok(Suite { source, index, release: OnceCell::new(), snapshot: OnceCell::new() })
        };
        let suites = pin.archive.sources().into_iter().map(suite).collect::<Result<_>>()?;
        Ok(Self { archives: archives.clone(), pin: pin.clone(), arch, suites })
    }

    pub async fn release<'a>(&self, suite: &'a Suite) -> Result<&'a Release> {
        let load = || async {
            let (name, sha256) = (&suite.source.suite, suite.index.sha256);
            // Ubuntu's mirrors keep recent indexes under their hashes.
            let places = [format!("dists/{name}/by-hash/SHA256/{sha256}"), format!("dists/{name}/InRelease")];
            let wanted = Wanted { sha256, size: Release::MAX_SIZE };
            let path = self.fetch(suite, &format!("the index of {name}"), &places, wanted, false).await?;
            let bytes = fs::read(&path).context(|| format!("cannot read {}", path.display()))?;
            Release::parse(bytes)
                .map_err(|why| Error::failed(format!("cannot read the index of {name}: {why}")))
        };
        suite.release.get_or_try_init(load).await
    }

    /// A file that the suite's `InRelease` lists. Mirrors often have only its compressed forms.
    pub async fn listed(&self, suite: &Suite, name: &str, wanted: Wanted) -> Result<PathBuf> {
        let release = self.release(suite).await?;
        let Some((packed_name, packed)) = release.compressed(name) else {
            return self.listed_as_is(suite, name, wanted).await;
        };
        self.archives.downloads.note_packed(wanted.sha256, packed.sha256);
        if let Some(path) = self.archives.downloads.cached(wanted.sha256).await? {
            return Ok(path);
        }
        let packed = self.listed_as_is(suite, packed_name, *packed).await?;
        let unpack = move |out: &mut File| unpack(&packed, wanted.size, out);
        self.archives.downloads.derive(name, wanted.sha256, unpack).await
    }

    async fn listed_as_is(&self, suite: &Suite, name: &str, wanted: Wanted) -> Result<PathBuf> {
        let folder = &suite.source.suite;
        let places = self.release(suite).await?.places(name, wanted.sha256);
        let places: Vec<_> = places.iter().map(|place| format!("dists/{folder}/{place}")).collect();
        self.fetch(suite, &format!("{folder}/{name}"), &places, wanted, true).await
    }

    /// A `Packages` or `Sources` file, ready for look-ups. `None` if the suite has no such file.
    pub async fn index(&self, suite: &Suite, name: &str) -> Result<Option<Arc<Index>>> {
        let release = self.release(suite).await?;
        let Some((listed, &wanted)) = release.files.get_key_value(name).or(release.compressed(name)) else {
            return Ok(None);
        };
        let scan = || async {
            let path = self.listed(suite, listed, wanted).await?;
            let spool = (listed != name).then(|| self.archives.home.spool()).transpose()?;
            let work = move || match spool {
                Some(mut spool) => {
                    unpack(&path, u32::MAX.into(), &mut spool).and_then(|()| Index::scan(spool))
                }
                None => Index::scan(File::open(path)?),
            };
            let doing = || format!("cannot read {}/{name}", suite.source.suite);
            tokio::task::spawn_blocking(work).await.context(doing)?.context(doing).map(Arc::new)
        };
        Ok(Some(self.archives.index_cell(wanted.sha256).get_or_try_init(scan).await?.clone()))
    }

    /// A file of the pool, by its path in the archive.
    pub async fn package(
        &self,
        suite: &Suite,
        path: &str,
        wanted: Wanted,
        with_bar: bool,
    ) -> Result<PathBuf> {
        let name = path.rsplit('/').next().unwrap_or(path);
        self.fetch(suite, name, &[path.to_owned()], wanted, with_bar).await
    }

    async fn fetch(
        &self,
        suite: &Suite,
        name: &str,
        places: &[String],
        wanted: Wanted,
        with_bar: bool,
    ) -> Result<PathBuf> {
        let archives = &self.archives;
        if let Some(path) = archives.downloads.cached(wanted.sha256).await? {
            return Ok(path);
        }
        if archives.downloads.is_offline() {
            return Err(archives.downloads.lacks(name, wanted.sha256));
        }
        let mut attempts = Attempts::default();
        let mirrors = archives.mirrors.of(&self.pin.archive, &suite.source).into_iter().map(Some);
        for server in mirrors.chain(archives.mirrors.allow_snapshots().then_some(None)) {
            let (server, downloads) = match server {
                Some(mirror) => (mirror, &archives.downloads),
                None => (self.snapshot(suite).await?.server.clone(), &archives.snapshots),
            };
            for place in places {
                let request = async {
                    match downloads
                        .try_fetch(&address(&server, place), wanted, with_bar.then_some(name))
                        .await
                    {
                        // Unlike a package, an index changes under its name.
                        Err(FetchError::Mismatch(_) | FetchError::TooLong) if !is_package(place) => {
                            Err(FetchError::Moved)
                        }
                        other => other,
                    }
                };
                if let Some(path) = archives.ask(&server, &mut attempts, request).await? {
                    archives.warn_of(&attempts, name);
                    return Ok(path);
                }
            }
        }
        let error = Error::failed(format!("cannot fetch {name} as it was pinned on {}", self.pin.date))
            .detail(format!("its SHA-256 must be {}", wanted.sha256));
        let mut error = archives.explain(error, &attempts);
        if let Some(newest) = suite.snapshot.get().and_then(|moment| moment.behind) {
            let (name, pinned) = (&suite.source.suite, suite.index.released);
            error = error
                .detail(format!(
                    "the snapshot archive has {name} only up to {newest}, and the pin is of {pinned}"
                ))
                .hint("it is often some hours behind: try again later");
        }
        Err(error
            .hint("set TMPL_APT_MIRROR to a mirror that has it, or move the pin with `tmpl lock --update`"))
    }

    async fn snapshot<'a>(&self, suite: &'a Suite) -> Result<&'a Moment> {
        suite
            .snapshot
            .get_or_try_init(|| self.archives.moment_of(&suite.source, suite.index, self.pin.date))
            .await
    }
}

fn unpack(packed: &Path, limit: u64, out: &mut File) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 17, out);
    io::copy(&mut decompress(BufReader::new(File::open(packed)?))?.take(limit), &mut out)?;
    out.flush()
}
