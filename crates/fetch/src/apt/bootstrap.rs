//! Makes the tar from which `guest_config::BOOTSTRAP` installs a base, with no tool of the host's.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};

use futures_util::future::try_join_all;
use tmpl_archive::{Entry, Kind, Repack, Writer};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::home::Home;
use tmpl_base::target::Arch;
use tmpl_base::ui::count;
use tmpl_model::pin::AptPin;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::deb::Deb;
use super::dependencies::{Catalogue, Package};
use super::guest_config;
use super::keys::Keyring;
use super::pinned_files::Pinned;
use super::shared_state::{Archives, locked};

pub(super) const DOWNLOADS: usize = 8;
/// Each takes up to about 10 MiB.
const DECODERS: usize = 4;
/// dpkg installs every file again, and nothing that it runs before then reads these.
const NOT_NEEDED_YET: [&str; 4] =
    ["./usr/share/doc/", "./usr/share/info/", "./usr/share/locale/", "./usr/share/man/"];

impl Archives {
    /// Writes a plain tar of the base's packages, both unpacked and as `/tmpl/debs/NAME.deb`.
    pub async fn bootstrap(&self, pin: &AptPin, arch: Arch, extra: &[&str], out: File) -> Result<()> {
        let pinned = Pinned::new(self, pin, arch)?;
        let catalogue = Catalogue::open(&pinned).await?;
        let packages: Vec<_> = catalogue.base(extra)?.into_values().collect();
        let debs = self.open_all(&catalogue, &packages).await?;

        let mut files = vec![
            (
                format!("etc/apt/sources.list.d/{}.sources", pin.archive.distribution),
                0o644,
                guest_config::sources(pin).into(),
            ),
            ("usr/sbin/policy-rc.d".into(), 0o755, guest_config::POLICY.into()),
            ("var/lib/dpkg/status".into(), 0o644, Vec::new()),
        ];
        if pin.archive.has_own_keys() {
            files.push((guest_config::keyring(&pin.archive)[1..].into(), 0o644, own_keys(&pinned).await?));
        }
        let time = pin.indexes.values().map(|index| index.released.as_second()).max().unwrap_or(0).max(0);
        let work = move || write(out, arch, time as u64, &debs, &files);
        spawn_blocking(work).await.context(|| "cannot write the base")?
    }

    /// Decompresses each package as soon as it is here. Sorted by name.
    async fn open_all(
        &self,
        catalogue: &Catalogue<'_>,
        packages: &[Package<'_>],
    ) -> Result<Vec<(String, Deb)>> {
        let total = packages.iter().map(|package| Ok(package.wanted()?.size)).sum::<Result<u64>>()?;
        let bar = self.ui.transfer(count(packages.len(), "package"), Some(total));
        let (sender, queue) = mpsc::channel();
        let queue = Arc::new(Mutex::new(queue));
        // A fixed few threads, since the allocator keeps a decoder's memory for each thread that had one.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let decoder = |_| {
            let (home, queue) = (self.home.clone(), queue.clone());
            spawn_blocking(move || decode(&home, &queue))
        };
        let decoders: Vec<_> = (0..cores.min(DECODERS)).map(decoder).collect();

        let turns = Semaphore::new(DOWNLOADS);
        let fetch = |index: usize| {
            let (package, bar, turns, sender) = (&packages[index], &bar, &turns, &sender);
            async move {
                let _lock = turns.acquire().await;
                let path = catalogue.fetch(package).await?;
                bar.advance(package.wanted()?.size);
                sender.send((package.name().to_owned(), path)).context(|| "cannot read the packages")
            }
        };
        try_join_all((0..packages.len()).map(fetch)).await?;
        drop(sender);

        let mut debs = Vec::new();
        for decoder in decoders {
            debs.extend(decoder.await.context(|| "cannot read the packages")??);
        }
        debs.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(debs)
    }
}

fn decode(home: &Home, queue: &Mutex<mpsc::Receiver<(String, PathBuf)>>) -> Result<Vec<(String, Deb)>> {
    let open = |(name, path): (String, PathBuf)| {
        let deb = Deb::open(&path, home.spool()?).context(|| format!("cannot read the package {name}"))?;
        Ok((name, deb))
    };
    std::iter::from_fn(|| locked(queue).recv().ok()).map(open).collect()
}

/// The package's copies come first, because they are pinned and the host's are not.
async fn own_keys(pinned: &Pinned) -> Result<Vec<u8>> {
    let mut keyring = Keyring::new(&pinned.pin.archive);
    keyring.add_from_package(pinned).await?;
    keyring.add_from_host();
    if keyring.is_empty() {
        return Err(Error::failed(
            "none of the image's `keys` is in the archive or in this machine's keyrings",
        )
        .hint("put the archive's key in /etc/apt/keyrings, or name its `keyring_package`"));
    }
    Ok(keyring.to_bytes())
}

fn write(
    out: File,
    arch: Arch,
    time: u64,
    debs: &[(String, Deb)],
    files: &[(String, u32, Vec<u8>)],
) -> Result<()> {
    let mut tar = Writer::new(out, Repack { strip: 0, keep_owners: true });
    // With these links in place, the writer puts a package's /bin/x at /usr/bin/x.
    let merged = ["bin", "sbin", "lib"].into_iter().chain((arch == Arch::Amd64).then_some("lib64"));
    tar.add(Entry::new("usr", Kind::Folder, 0o755, time), io::empty())?;
    for name in merged {
        let target = format!("usr/{name}");
        tar.add(Entry::new(target.clone(), Kind::Folder, 0o755, time), io::empty())?;
        tar.add(Entry::new(name, Kind::Symlink(target.into()), 0o777, time), io::empty())?;
    }
    for folder in ["tmpl", "tmpl/debs"] {
        tar.add(Entry::new(folder, Kind::Folder, 0o755, time), io::empty())?;
    }
    let needed = |name: &[u8]| !NOT_NEEDED_YET.iter().any(|folder| name.starts_with(folder.as_bytes()));
    for (name, deb) in debs {
        let doing = || format!("cannot read the package {name}");
        tar.add_tar(deb.data().context(doing)?, needed)
            .map_err(|error| error.detail(format!("in {name}")))?;
        let (content, size) = deb.uncompressed().context(doing)?;
        tar.add(Entry::new(format!("tmpl/debs/{name}.deb"), Kind::file(size), 0o644, time), content)?;
    }
    for (path, mode, bytes) in files {
        tar.add(Entry::new(path.clone(), Kind::file(bytes.len() as u64), *mode, time), &**bytes)?;
    }
    tar.finish()
}
