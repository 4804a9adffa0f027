//! Makes a lock of an archive's present state, which a pinned key must have signed.

use tmpl_base::error::{Error, Result};
use tmpl_base::target::Arch;
use tmpl_model::pin::{AptPin, Bootstrap, IndexPin, Lock};

use super::choose_state::Offer;
use super::keys::Keyring;
use super::pinned_files::Pinned;
use super::shared_state::Archives;

impl Archives {
    pub async fn lock(&self, archive: &Bootstrap, arch: Arch) -> Result<Lock> {
        if let Some(known) = archive.known().filter(|known| known.too_old.contains(&&*archive.suite)) {
            let message = format!(
                "{} {} is too old to be pinned: it has no InRelease index",
                known.name, archive.suite
            );
            return Err(Error::usage(message).hint(format!("use {} or later", known.oldest)));
        }
        let (date, offers) = self.offers(archive).await?;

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

    async fn verify(&self, offers: &[Offer], pinned: &Pinned) -> Result<()> {
        // First, since the keyring package cannot be fetched through a swapped index, which would hide the cause.
        for Offer { suite, server, release } in offers {
            if !release.is_of(suite) {
                let message = format!("{server} gave another suite's index in place of that of {suite}");
                return Err(Error::failed(message).hint("set TMPL_APT_MIRROR to another mirror"));
            }
        }
        let AptPin { archive, date, .. } = &pinned.pin;
        let unsigned =
            |keyring: &Keyring| offers.iter().find(|offer| !keyring.verifies(&offer.release.message, *date));
        let mut keyring = Keyring::new(archive);
        keyring.add_from_host();
        if unsigned(&keyring).is_some() {
            // This reads indexes that nothing vouches for yet, but takes only pinned keys from them.
            let fetched = keyring.add_from_package(pinned).await;
            if let Some(offer) = unsigned(&keyring) {
                return Err(refusal(offer, &pinned.pin, &keyring, fetched.err()));
            }
        }
        Ok(())
    }
}

fn refusal(offer: &Offer, pin: &AptPin, keyring: &Keyring, no_package: Option<Error>) -> Error {
    let Offer { suite, server, release } = offer;
    let mut error =
        Error::failed(format!("the index of {suite} at {server} has no good signature by a pinned key"));
    for signer in release.message.signers() {
        error = error.detail(format!("it claims to be signed by {signer}"));
    }
    error = keyring.objections(&release.message, pin.date).into_iter().fold(error, Error::detail);
    let package = pin.archive.keyring_package();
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
