//! Makes the tar from which `BOOTSTRAP_SCRIPT` installs a base, with no tool of the host's.

use std::fs::File;
use std::io;

use futures_util::future::try_join_all;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::archives::Archives;
use super::closure::{Catalogue, Package};
use super::deb::Deb;
use super::guest;
use super::keys::Keyring;
use super::pinned::Pinned;
use crate::archive::{Item, Kind, Repack, Writer};
use crate::error::{Context, Error, Result};
use crate::pin::AptPin;
use crate::target::Arch;
use crate::ui::count;

const DOWNLOADS: usize = 8;
/// Each takes up to about 10 MiB.
const DECODERS: usize = 4;
/// dpkg installs every file again, and nothing that it runs before then reads these.
const NOT_NEEDED_YET: [&str; 4] =
    ["./usr/share/doc/", "./usr/share/info/", "./usr/share/locale/", "./usr/share/man/"];

impl Archives {
    /// Writes a plain tar of the base's packages, both unpacked and as `/tmpl/debs/NAME.deb`.
    pub async fn bootstrap(&self, pin: &AptPin, arch: Arch, out: File) -> Result<()> {
        let pinned = Pinned::new(self, pin, arch)?;
        let catalogue = Catalogue::open(&pinned).await?;
        let packages: Vec<_> = catalogue.base()?.into_values().collect();
        let debs = self.open_all(&catalogue, &packages).await?;

        let mut files = vec![
            (
                format!("etc/apt/sources.list.d/{}.sources", pin.archive.distribution),
                0o644,
                guest::sources(pin).into(),
            ),
            ("usr/sbin/policy-rc.d".into(), 0o755, guest::POLICY.into()),
            ("var/lib/dpkg/status".into(), 0o644, Vec::new()),
        ];
        if pin.archive.has_own_keys() {
            files.push((guest::keyring(&pin.archive)[1..].into(), 0o644, own_keys(&pinned).await?));
        }
        let time = pin.indexes.values().map(|index| index.released.as_second()).max().unwrap_or(0).max(0);
        let work = move || write(out, arch, time as u64, &debs, &files);
        spawn_blocking(work).await.context(|| "cannot write the base")?
    }

    async fn open_all(
        &self,
        catalogue: &Catalogue<'_>,
        packages: &[Package<'_>],
    ) -> Result<Vec<(String, Deb)>> {
        let total = packages.iter().map(|package| Ok(package.wanted()?.size)).sum::<Result<u64>>()?;
        let bar = self.ui.transfer(count(packages.len(), "package"), Some(total));
        let (downloads, decoders) = (Semaphore::new(DOWNLOADS), Semaphore::new(DECODERS));
        let open = |index: usize| {
            let (package, bar, downloads, decoders) = (&packages[index], &bar, &downloads, &decoders);
            async move {
                let turn = downloads.acquire().await;
                let path = catalogue.fetch(package).await?;
                drop(turn);
                bar.advance(package.wanted()?.size);
                let _turn = decoders.acquire().await;
                let spool = self.home.spool()?;
                let doing = || format!("cannot read the package {}", package.name());
                let deb =
                    spawn_blocking(move || Deb::open(&path, spool)).await.context(doing)?.context(doing)?;
                Ok((package.name().to_owned(), deb))
            }
        };
        try_join_all((0..packages.len()).map(open)).await
    }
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
    keyring.to_bytes()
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
    tar.add(Item::new("usr", Kind::Folder, 0o755, time), io::empty())?;
    for name in merged {
        let target = format!("usr/{name}");
        tar.add(Item::new(target.clone(), Kind::Folder, 0o755, time), io::empty())?;
        tar.add(Item::new(name, Kind::Symlink(target.into()), 0o777, time), io::empty())?;
    }
    for folder in ["tmpl", "tmpl/debs"] {
        tar.add(Item::new(folder, Kind::Folder, 0o755, time), io::empty())?;
    }
    let needed = |name: &[u8]| !NOT_NEEDED_YET.iter().any(|folder| name.starts_with(folder.as_bytes()));
    for (name, deb) in debs {
        let doing = || format!("cannot read the package {name}");
        tar.add_tar(deb.data().context(doing)?, needed)
            .map_err(|error| error.detail(format!("in {name}")))?;
        let (content, size) = deb.uncompressed().context(doing)?;
        tar.add(Item::new(format!("tmpl/debs/{name}.deb"), Kind::File { size }, 0o644, time), content)?;
    }
    for (path, mode, bytes) in files {
        tar.add(Item::new(path.clone(), Kind::File { size: bytes.len() as u64 }, *mode, time), &**bytes)?;
    }
    tar.finish()
}
