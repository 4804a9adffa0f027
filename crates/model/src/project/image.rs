//! `images/NAME.toml`: a base that tmpl does not provision.

use serde::Deserialize;
use tmpl_base::error::{Error, Place, Result};
use tmpl_trace::tree::ProjectPath;
use toml::Spanned;

use super::disk::{Cloud, DiskSize};
use super::step::project_path;
use super::toml_file::Document;
use super::values::{self, Env, Located, RawEnv};
use crate::pin::{AptChoice, Bootstrap, ImageName, OciSource};

#[derive(Clone, Debug)]
pub struct Image {
    pub name: String,
    pub source: Source,
    pub place: Place,
    /// Relative to the project's folder, unless it is no part of the project.
    pub(super) lock_file: String,
    /// The bytes of its disk, on a backend that gives it one.
    pub disk: u64,
}

#[derive(Clone, Debug)]
pub enum Source {
    Bootstrap(Bootstrap),
    Oci(OciSource),
    Dockerfile(Box<Dockerfile>),
    /// A tarball in the project, hashed like an input.
    Rootfs(ProjectPath),
    Provider(crate::pin::Provider),
    Cloud(Cloud),
}

#[derive(Clone, Debug)]
pub struct Dockerfile {
    pub text: DockerfileText,
    pub context: ProjectPath,
    pub args: Env,
    pub target: Option<String>,
    pub apt: AptChoice,
}

#[derive(Clone, Debug)]
pub enum DockerfileText {
    File(ProjectPath),
    Inline(Located<String>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawImage {
    #[serde(rename = "description")]
    _description: Option<String>,
    bootstrap: Option<Spanned<Bootstrap>>,
    oci: Option<Spanned<ImageName>>,
    dockerfile: Option<Spanned<String>>,
    dockerfile_inline: Option<Spanned<String>>,
    context: Option<Spanned<String>>,
    args: Option<Spanned<RawEnv>>,
    target: Option<Spanned<String>>,
    apt: Option<Spanned<AptChoice>>,
    rootfs: Option<Spanned<String>>,
    provider: Option<Spanned<crate::pin::Provider>>,
    cloud: Option<Spanned<Cloud>>,
    #[serde(default)]
    disk: DiskSize,
}

impl Source {
    pub fn needs_lock(&self) -> bool {
        !matches!(self, Self::Rootfs(_) | Self::Cloud(Cloud { apt: None, .. }))
    }
}

impl Image {
    pub(super) fn load(name: &str, document: &Document) -> Result<Self> {
        let mut raw: RawImage = document.parse()?;
        let mut sources = Vec::new();
        if let Some(bootstrap) = raw.bootstrap {
            sources.push((document.place(bootstrap.span()), Source::Bootstrap(bootstrap.into_inner())));
        }
        let from_dockerfile = raw.dockerfile.is_some() || raw.dockerfile_inline.is_some();
        let belongs = [
            (
                "apt",
                raw.apt.as_ref().map(Spanned::span).filter(|_| raw.oci.is_none() && raw.cloud.is_none()),
                "`oci`, `cloud` or a Dockerfile",
            ),
            ("context", raw.context.as_ref().map(Spanned::span), "a Dockerfile"),
            ("args", raw.args.as_ref().map(Spanned::span), "a Dockerfile"),
            ("target", raw.target.as_ref().map(Spanned::span), "a Dockerfile"),
        ];
        if let Some((key, Some(span), with)) =
            belongs.into_iter().find(|it| it.1.is_some() && !from_dockerfile)
        {
            let error = Error::usage(format!("`{key}` goes only with {with}"));
            return Err(error.at(&document.place(span)).hint("remove it"));
        }
        if let Some(cloud) = raw.cloud {
            let apt = match raw.apt.take().map(|apt| (document.place(apt.span()), apt.into_inner())) {
                Some((place, AptChoice::Detect)) => {
                    let error = Error::usage("a cloud image's release cannot be detected").at(&place);
                    return Err(
                        error.hint("name it: `apt = { distribution = \"debian\", suite = \"trixie\" }`")
                    );
                }
                Some((_, AptChoice::Given(archive))) => Some(*archive),
                _ => None,
            };
            sources.push((document.place(cloud.span()), Source::Cloud(Cloud { apt, ..cloud.into_inner() })));
        }
        let apt = raw.apt.map_or(AptChoice::Detect, Spanned::into_inner);
        if let Some(name) = raw.oci {
            let Located { value: name, place } = document.locate(name);
            sources.push((place, Source::Oci(OciSource { name, apt: apt.clone() })));
        }
        let context = raw.context.map(|path| project_path(document, path)).transpose()?;
        let (args, target) = (raw.args.map(Spanned::into_inner), raw.target.map(Spanned::into_inner));
        let dockerfile = |text, folder: Option<ProjectPath>| {
            let context = context.clone().or(folder).unwrap_or_else(ProjectPath::root);
            let (args, target) = (values::env(args.clone().unwrap_or_default()), target.clone());
            Source::Dockerfile(Box::new(Dockerfile { text, context, args, target, apt: apt.clone() }))
        };
        if let Some(path) = raw.dockerfile {
            let (place, path) = (document.place(path.span()), project_path(document, path)?);
            sources.push((place, dockerfile(DockerfileText::File(path.clone()), path.parent())));
        }
        if let Some(text) = raw.dockerfile_inline {
            let place = document.place(text.span());
            sources.push((place, dockerfile(DockerfileText::Inline(document.locate_text(text)), None)));
        }
        if let Some(path) = raw.rootfs {
            sources.push((document.place(path.span()), Source::Rootfs(project_path(document, path)?)));
        }
        if let Some(provider) = raw.provider {
            sources.push((document.place(provider.span()), Source::Provider(provider.into_inner())));
        }
        match sources.pop() {
            Some((place, source)) if sources.is_empty() => {
                let lock_file = format!("images/{name}.lock");
                Ok(Self { name: name.to_owned(), source, place, lock_file, disk: raw.disk.0 })
            }
            other => {
                let kinds =
                    "`bootstrap`, `cloud`, `oci`, `dockerfile`, `dockerfile_inline`, `provider` and `rootfs`";
                Err(Error::usage("an image has exactly one source")
                    .at(&other.map_or_else(|| document.place(0..0), |(place, _)| place))
                    .hint(format!("give one of {kinds}")))
            }
        }
    }

    pub fn lock_file(&self) -> String {
        self.lock_file.clone()
    }
}
