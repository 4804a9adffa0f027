//! `images/NAME.lock`: the state of a base, the same for every machine and architecture.

use std::collections::BTreeMap;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::write_durably;
use tmpl_base::target::Arch;

use super::{AptChoice, Bootstrap, ImageName, OciPin};
use crate::lock_file::{self, Format};

const VERSION: u32 = 1;
const FORMAT: Format = Format { version: VERSION, writer: "tmpl lock", updater: "tmpl lock --update" };
const HEADER: &str = "# Written by tmpl. Commit it, and move it with `tmpl lock --update`.\n";
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    version: u32,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    env: BTreeMap<String, String>,
    /// An `oci` base, or the images that a Dockerfile names.
    #[serde(default, rename = "image", skip_serializing_if = "Vec::is_empty")]
    images: Vec<OciPin>,
    apt: Option<AptPin>,
}

/// The state of an apt archive. A signed index fixes every package of every architecture by hash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AptPin {
    /// When the state was seen, which is where to look for it in the snapshot archive.
    pub date: Timestamp,
    pub architectures: Vec<Arch>,
    pub archive: Bootstrap,
    /// By suite. Without any, the date alone is the pin.
    #[serde(default, rename = "index", skip_serializing_if = "BTreeMap::is_empty")]
    pub indexes: BTreeMap<String, IndexPin>,
}

/// A suite's `InRelease` file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IndexPin {
    pub released: Timestamp,
    pub sha256: Digest,
}

impl Lock {
    pub fn of_bootstrap(apt: AptPin) -> Self {
        Self {
            version: VERSION,
            env: [("PATH".into(), PATH.into())].into(),
            images: Vec::new(),
            apt: Some(apt),
        }
    }

    pub fn of_images(images: Vec<OciPin>, apt: Option<AptPin>) -> Self {
        Self { version: VERSION, env: BTreeMap::new(), images, apt }
    }

    /// `None` if there is no such file.
    pub fn read(path: &Path, shown_as: &str) -> Result<Option<Self>> {
        lock_file::read(path, shown_as)?.map(|text| Self::parse(&text, shown_as)).transpose()
    }

    fn parse(text: &str, shown_as: &str) -> Result<Self> {
        lock_file::parse(text, shown_as, &FORMAT)
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let text = toml::to_string(self).context(|| format!("cannot write {}", path.display()))?;
        write_durably(path, format!("{HEADER}{text}").as_bytes())
    }

    /// Whether this is a lock of that image, and covers that architecture.
    pub fn fits(&self, bootstrap: &Bootstrap, arch: Arch) -> bool {
        self.apt.as_ref().is_some_and(|apt| {
            let sources = bootstrap.sources();
            apt.archive.fields() == bootstrap.fields()
                && apt.architectures.contains(&arch)
                && sources.len() == apt.indexes.len()
                && sources.iter().all(|source| apt.indexes.contains_key(&source.suite))
        })
    }

    /// Whether it pins just these images, and the apt archive that goes with the `root` among them.
    pub fn fits_images(
        &self,
        names: &[ImageName],
        root: Option<&ImageName>,
        apt: &AptChoice,
        arch: Arch,
    ) -> bool {
        self.images.len() == names.len()
            && names.iter().all(|name| self.image(name, arch).is_some())
            && self.fits_apt(root, apt, arch)
    }

    pub fn fits_apt(&self, root: Option<&ImageName>, apt: &AptChoice, arch: Arch) -> bool {
        match (apt, root) {
            (AptChoice::Detect, Some(root)) => self.image(root, arch).is_some_and(|pin| pin.detect_apt),
            (AptChoice::Given(archive), _) => self.fits(archive, arch),
            _ => self.apt.is_none(),
        }
    }

    /// The `ENV` of a base that tmpl makes. An image's is in its own pin.
    pub fn env(&self) -> &BTreeMap<String, String> {
        &self.env
    }

    /// Exactly what a fingerprint covers of this lock. An apt pin is the same for every architecture.
    pub fn fields(&self, arch: Arch) -> BTreeMap<String, String> {
        let Self { version: _, env, images, apt } = self;
        let mut fields: BTreeMap<_, _> =
            env.iter().map(|(name, value)| (format!("env:{name}"), value.clone())).collect();
        for (position, image) in images.iter().enumerate() {
            // Not its name, so that a mirror of the image gives the same fingerprint.
            let key = if position == 0 { "image".into() } else { format!("image {}", position + 1) };
            let env = image.env.get(&arch).into_iter().flatten();
            fields.extend(env.map(|(name, value)| (format!("{key} env:{name}"), value.clone())));
            let triggers = (1..).zip(image.triggers(arch));
            fields.extend(triggers.map(|(number, text)| (format!("{key} onbuild:{number}"), text.clone())));
            fields.insert(key, image.digest.to_string());
        }
        if let Some(AptPin { date, architectures: _, archive, indexes }) = apt {
            fields.extend(archive.fields().into_iter().map(|(name, value)| (name.to_owned(), value)));
            fields
                .extend(indexes.iter().map(|(suite, pin)| (format!("apt:{suite}"), pin.sha256.to_string())));
            // Two people who lock the same state on different days must get the same fingerprint.
            if indexes.is_empty() {
                fields.insert("apt:date".into(), date.to_string());
            }
        }
        fields
    }

    pub fn images(&self) -> &[OciPin] {
        &self.images
    }

    pub fn image(&self, name: &ImageName, arch: Arch) -> Option<&OciPin> {
        self.images.iter().find(|pin| pin.is_of(name, arch))
    }

    pub fn apt(&self) -> Option<&AptPin> {
        self.apt.as_ref()
    }
}

impl AptPin {
    /// The suites whose indexes differ from `old`'s. Going back in time is refused, since a stale or
    /// hostile mirror could otherwise undo security updates.
    pub fn moved_since(&self, old: &Self) -> Result<Vec<String>> {
        let mut moved = Vec::new();
        for (suite, index) in &self.indexes {
            match old.indexes.get(suite) {
                Some(locked) if locked == index => {}
                Some(locked) if locked.released > index.released => {
                    return Err(Error::failed(format!("the mirror's {suite} is older than the lock's"))
                        .detail(format!(
                            "the mirror has {}, and the lock {}",
                            index.released, locked.released
                        ))
                        .hint("try again later, or set TMPL_APT_MIRROR to a fresher mirror"));
                }
                _ => moved.push(suite.clone()),
            }
        }
        Ok(moved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = r#"version = 1

[env]
PATH = "/bin"

[apt]
date = "2025-03-01T12:00:00Z"
architectures = ["amd64"]

[apt.archive]
distribution = "debian"
suite = "sid"

[apt.index.sid]
released = "2025-03-01T08:00:00Z"
sha256 = "1111111111111111111111111111111111111111111111111111111111111111"
"#;

    fn parse(text: &str) -> Result<Lock> {
        Lock::parse(text, "images/a.lock")
    }

    #[test]
    fn a_lock_survives_a_windows_checkout_and_is_written_as_it_was_read() {
        let lock = parse(&format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"))).unwrap();
        assert_eq!(toml::to_string(&lock).unwrap(), SAMPLE);
    }

    #[test]
    fn the_indexes_are_hashed_and_the_date_only_without_them() {
        let fields = |text: &str| parse(text).unwrap().fields(Arch::Amd64);
        let names: Vec<_> = fields(SAMPLE).into_keys().collect();
        assert_eq!(names, ["apt:sid", "bootstrap", "components", "env:PATH"]);
        assert_eq!(fields(SAMPLE), fields(&SAMPLE.replace("T12:", "T13:")));
        assert_ne!(fields(SAMPLE), fields(&SAMPLE.replace("1111", "2222")));
        let date_only = SAMPLE.split("[apt.index").next().unwrap();
        assert_eq!(fields(date_only)["apt:date"], "2025-03-01T12:00:00Z");
    }

    #[test]
    fn a_lock_fits_only_its_own_image() {
        let lock = parse(SAMPLE).unwrap();
        let image =
            |more| toml::from_str(&format!("distribution = 'debian'\nsuite = 'sid'\n{more}")).unwrap();
        assert!(lock.fits(&image(""), Arch::Amd64));
        assert!(lock.fits(&image("components = ['main']"), Arch::Amd64));
        assert!(!lock.fits(&image(""), Arch::Arm64));
        assert!(!lock.fits(&image("components = ['main', 'contrib']"), Arch::Amd64));
        assert!(!lock.fits(&image("extra_suites = ['experimental']"), Arch::Amd64));
    }

    #[test]
    fn a_newer_or_damaged_lock_is_refused_in_words() {
        let newer = parse("# note\nversion = 2\nsomething = 'new'").unwrap_err().to_string();
        assert!(newer.starts_with("images/a.lock:2: this lock has format 2, written by a newer"), "{newer}");
        let merged = parse(&SAMPLE.replace("[apt]", "<<<<<<< HEAD")).unwrap_err().to_string();
        assert_eq!(merged, "images/a.lock:6: this file has an unresolved merge conflict");
        let damaged = parse(&SAMPLE.replace("[apt]", "[apt")).unwrap_err().to_string();
        assert!(damaged.starts_with("images/a.lock:6: this lock is damaged"), "{damaged}");
    }
}
