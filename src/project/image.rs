//! `images/NAME.toml`: a base that tmpl does not provision.

use serde::Deserialize;
use toml::Spanned;

use super::document::Document;
use super::step::project_path;
use crate::error::{Error, Place, Result};
use crate::oci::Reference;
use crate::pin::{AptChoice, Bootstrap, Lock, OciSource};
use crate::target::Arch;
use crate::tree::ProjectPath;

#[derive(Clone, Debug)]
pub struct Image {
    pub name: String,
    pub source: Source,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub enum Source {
    Bootstrap(Bootstrap),
    Oci(OciSource),
    /// A tarball in the project, hashed like an input.
    Rootfs(ProjectPath),
    Provider(crate::pin::Provider),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawImage {
    #[serde(rename = "description")]
    _description: Option<String>,
    bootstrap: Option<Spanned<Bootstrap>>,
    oci: Option<Spanned<Reference>>,
    apt: Option<Spanned<AptChoice>>,
    rootfs: Option<Spanned<String>>,
    provider: Option<Spanned<crate::pin::Provider>>,
}

impl Source {
    pub fn needs_lock(&self) -> bool {
        !matches!(self, Self::Rootfs(_))
    }

    /// Whether that is a lock of this source, and covers that architecture.
    pub fn is_pinned_by(&self, lock: &Lock, arch: Arch) -> bool {
        match self {
            Self::Bootstrap(bootstrap) => lock.oci().is_none() && lock.fits(bootstrap, arch),
            Self::Oci(source) => lock.fits_oci(source, arch),
            Self::Provider(provider) => provider.fits(lock),
            Self::Rootfs(_) => false,
        }
    }
}

impl Image {
    pub(super) fn load(name: &str, document: &Document) -> Result<Self> {
        let raw: RawImage = document.parse()?;
        let mut sources = Vec::new();
        if let Some(bootstrap) = raw.bootstrap {
            sources.push((document.place(bootstrap.span()), Source::Bootstrap(bootstrap.into_inner())));
        }
        if let Some(reference) = raw.oci {
            let (place, apt) = (document.place(reference.span()), raw.apt.map(Spanned::into_inner));
            let source =
                OciSource { reference: reference.into_inner(), apt: apt.unwrap_or(AptChoice::Detect) };
            sources.push((place, Source::Oci(source)));
        } else if let Some(apt) = raw.apt {
            let error = Error::usage("`apt` goes only with `oci`").at(&document.place(apt.span()));
            return Err(error.hint("remove it"));
        }
        if let Some(path) = raw.rootfs {
            sources.push((document.place(path.span()), Source::Rootfs(project_path(document, path)?)));
        }
        if let Some(provider) = raw.provider {
            sources.push((document.place(provider.span()), Source::Provider(provider.into_inner())));
        }
        match sources.pop() {
            Some((place, source)) if sources.is_empty() => Ok(Self { name: name.to_owned(), source, place }),
            other => Err(Error::usage("an image has exactly one source")
                .at(&other.map_or_else(|| document.place(0..0), |(place, _)| place))
                .hint("give one of `bootstrap`, `oci`, `provider` and `rootfs`")),
        }
    }

    /// Relative to the project's folder.
    pub fn lock_file(&self) -> String {
        format!("images/{}.lock", self.name)
    }
}
