//! Makes a lock of an archive's present state, which a pinned key must have signed.

use futures_util::future::join_all;
use jiff::Timestamp;

use super::archives::{Archives, Attempts};
use super::keys::{Keyring, signers};
use super::pinned::Pinned;
use super::release::Release;
use crate::error::{Error, Result};
use crate::net::{Fault, shown};
use crate::pin::{AptPin, Bootstrap, IndexPin, Lock, Source};
use crate::target::Arch;

/// A suite's present index, not yet trusted.
struct Offer {
    suite: String,
    server: String,
    release: Release,
}

impl Archives {
    pub async fn lock(&self, archive: &Bootstrap, arch: Arch) -> Result<Lock> {
        let now = Timestamp::now();
        let date = Timestamp::from_second(now.as_second()).unwrap_or(now);
        let sources = archive.sources();
        let offers = join_all(sources.iter().map(|source| self.offer(archive, source, date))).await;
        let offers = offers.into_iter().collect::<Result<Vec<_>>>()?;

        let main = &offers[0].release;
        let has = |arch: Arch, component| main.lists(&format!("{component}/binary-{arch}/Packages"));
        if let Some(component) = archive.components().into_iter().find(|component| !has(arch, *component)) {
            let message = format!("{} has no component `{component}` for {arch}", archive.suite);
            return Err(Error::usage(message).hint("check the image's `components`, and `--arch`"));
        }
        let complete = |&arch: &Arch| archive.components().into_iter().all(|component| has(arch, component));
        let index = |Offer { suite, release, .. }: &Offer| {
            (suite.clone(), IndexPin { released: release.date, sha256: release.sha256() })
        };
        let pin = AptPin {
            date,
            architectures: [Arch::Amd64, Arch::Arm64].into_iter().filter(complete).collect(),
            archive: archive.clone(),
            indexes: offers.iter().map(index).collect(),
        };
        self.verify(&offers, &Pinned::new(self, &pin, arch)?).await?;
        Ok(Lock::of_bootstrap(pin))
    }

    async fn offer(&self, archive: &Bootstrap, source: &Source, date: Timestamp) -> Result<Offer> {
        let suite = source.suite.clone();
        let snapshot = self.mirrors.allow_snapshots().then(|| source.snapshot.at(date));
        let mut attempts = Attempts::default();
        let mut hint = "check the suite's name, or set TMPL_APT_MIRROR to a mirror that has it";
        for server in self.mirrors.of(archive, source).into_iter().chain(snapshot) {
            let unexpired = async {
                let release = self.read_release(&server, &suite).await?;
                let Some(end) = release.valid_until().filter(|end| *end < date) else { return Ok(release) };
                hint = "set TMPL_APT_MIRROR to a mirror that is up to date, or correct this machine's clock";
                Err(Fault::Refused(format!("its index expired on {end}, and may lack security updates")))
            };
            if let Some(release) = self.ask(&server, &mut attempts, unexpired).await? {
                self.warn_of(&attempts, &format!("the index of {suite}"));
                self.keep_release(&release).await?;
                return Ok(Offer { suite, server: shown(&server), release });
            }
        }
        let error = Error::failed(format!("cannot fetch the index of {} {suite}", archive.distribution));
        Err(self.explain(error, &attempts).hint(hint))
    }

    async fn verify(&self, offers: &[Offer], pinned: &Pinned) -> Result<()> {
        let archive = &pinned.pin.archive;
        let unsigned =
            |keyring: &Keyring| offers.iter().find(|offer| !keyring.verifies(&offer.release.message));
        let mut keyring = Keyring::new(archive);
        keyring.add_from_host();
        if unsigned(&keyring).is_some() {
            // This reads indexes that nothing vouches for yet, but takes only pinned keys from them.
            let fetched = keyring.add_from_package(pinned).await;
            if let Some(offer) = unsigned(&keyring) {
                return Err(refusal(offer, archive, &keyring, fetched.err()));
            }
        }
        for Offer { suite, server, release } in offers {
            if !release.is_of(suite) {
                let message = format!("{server} gave another suite's index in place of that of {suite}");
                return Err(Error::failed(message).hint("set TMPL_APT_MIRROR to another mirror"));
            }
        }
        Ok(())
    }
}

fn refusal(offer: &Offer, archive: &Bootstrap, keyring: &Keyring, no_package: Option<Error>) -> Error {
    let Offer { suite, server, release } = offer;
    let mut error =
        Error::failed(format!("the index of {suite} at {server} has no good signature by a pinned key"));
    for signer in signers(&release.message) {
        error = error.detail(format!("it claims to be signed by {signer}"));
    }
    let package = archive.keyring_package();
    if let Some(cause) = no_package {
        error = error.detail(format!("the keys in {package} could not be had: {cause}"));
    }
    if keyring.is_empty() {
        error.detail(format!("no pinned key is in this machine's keyrings or in the package {package}")).hint(
            "check the image's `keys`, and put the key in /etc/apt/keyrings or name its `keyring_package`",
        )
    } else {
        error.hint("set TMPL_APT_MIRROR to another mirror; if the archive has a new key, put it in the image's `keys`")
    }
}
