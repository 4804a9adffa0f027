//! A project as its TOML files give it, checked and with the place of everything that can go wrong later.

mod boat;
mod cache;
mod disk;
mod docker;
mod fork_hooks;
mod image;
mod mirrors;
mod network;
mod qemu;
mod registry;
mod settings;
mod step;
mod template;
mod toml_file;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Place, Result, nearest};
use tmpl_base::target::{BackendKind, MAX_LAYERS};

use crate::pin::{AptChoice, ImageName, OciSource};
pub(crate) use toml_file::Document;

pub use boat::BoatSettings;
pub use cache::Cache;
pub use disk::Cloud;
pub use docker::DockerSettings;
pub use fork_hooks::Hook;
pub use image::{Dockerfile, DockerfileText, Image, Source};
pub use mirrors::Mirrors;
pub use network::{HostPattern, Network};
pub use qemu::QemuSettings;
pub use registry::RegistryName;
pub use settings::Settings;
pub use step::{Action, Check, Code, Placement, Process, Step};
pub use template::{Requirement, Template};
pub use toml_file::{first_token_past, refuse_conflict};
pub use values::{Assignment, Env, Located, check_name, duration, guest_path, name_from, user};

const MARKER: &str = "tmpl.toml";

pub struct Project {
    /// Owns what is built.
    pub name: String,
    /// The folder of `tmpl.toml`, `templates/` and `images/`.
    pub folder: PathBuf,
    /// What the paths in templates are relative to.
    pub root: PathBuf,
    /// It is only a name, and has no `tmpl.toml`.
    pub is_bare: bool,
    pub settings: Settings,
    pub images: BTreeMap<String, Image>,
    pub templates: BTreeMap<String, Template>,
    /// The one that `--image` stands for.
    pub image_template: Option<String>,
    /// The files that did not load. A mistake in one stops only what needs that file.
    broken_images: BTreeMap<String, Error>,
    broken_templates: BTreeMap<String, Error>,
}

impl Project {
    /// The folder of the project that `start` is in.
    pub fn locate(start: &Path) -> Option<&Path> {
        start.ancestors().find(|folder| folder.join(MARKER).exists())
    }

    /// A project that is only a name, for those who have no checkout.
    pub fn bare(name: &str, folder: &Path) -> Result<Self> {
        check_name(name)?;
        let (settings, images, templates, broken_images, broken_templates) = Default::default();
        Ok(Self {
            name: name.to_owned(),
            folder: folder.to_owned(),
            root: folder.to_owned(),
            is_bare: true,
            settings,
            images,
            templates,
            image_template: None,
            broken_images,
            broken_templates,
        })
    }

    /// Loads the project that `start` is in.
    pub fn find(start: &Path) -> Result<Self> {
        let project = Self::find_settings(start)?;
        let (images, broken_images) = load_all(&project.folder, "images", Image::load)?;
        let (mut templates, mut broken_templates) = load_all(&project.folder, "templates", Template::load)?;
        for name in images.keys().filter(|name| templates.remove(*name).is_some()) {
            let error = Error::usage(format!("`{name}` is both an image and a template"))
                .hint(format!("rename images/{name}.toml or templates/{name}.toml"));
            broken_templates.insert(name.clone(), error);
        }
        Ok(Self { images, templates, broken_images, broken_templates, ..project })
    }

    /// The same, from `tmpl.toml` alone.
    pub fn find_settings(start: &Path) -> Result<Self> {
        let Some(folder) = Self::locate(start) else {
            return Err(Error::usage(format!("no {MARKER} in {} or above it", start.display()))
                .hint("run `tmpl init` to start a project, or name one with `-C DIR`"));
        };
        let document = Document::read(folder, MARKER)?;
        let settings: Settings = document.parse()?;
        let (name, root) = (settings.project_name(&document, folder)?, settings.root(&document, folder)?);
        let (images, templates, broken_images, broken_templates) = Default::default();
        let (folder, is_bare, image_template) = (folder.to_owned(), false, None);
        Ok(Self {
            name,
            folder,
            root,
            is_bare,
            settings,
            images,
            templates,
            image_template,
            broken_images,
            broken_templates,
        })
    }

    /// Of all templates, the broken ones too.
    pub fn template_names(&self) -> Vec<String> {
        let names: BTreeSet<_> = self.templates.keys().chain(self.broken_templates.keys()).collect();
        names.into_iter().cloned().collect()
    }

    /// Why each file that did not load did not, the images first.
    pub fn mistakes(&self) -> impl Iterator<Item = &Error> {
        self.broken_images.values().chain(self.broken_templates.values())
    }

    /// For a command that works on the whole project.
    pub fn require_whole(&self) -> Result<()> {
        self.mistakes().next().cloned().map_or(Ok(()), Err)
    }

    /// Fails if the image or template of this name did not load.
    pub fn require_loaded(&self, name: &str) -> Result<()> {
        self.broken_images.get(name).or(self.broken_templates.get(name)).cloned().map_or(Ok(()), Err)
    }

    /// For a command that needs only a template's builds, which outlive a mistake in its file.
    pub fn require_declared(&self, name: &str) -> Result<()> {
        match self.broken_templates.contains_key(name) && check_name(name).is_ok() {
            true => Ok(()),
            false => self.template(name).map(drop),
        }
    }

    pub fn template(&self, name: &str) -> Result<&Template> {
        self.require_loaded(name)?;
        self.templates.get(name).ok_or_else(|| {
            let error = Error::usage(format!("there is no template `{name}`"));
            if self.images.contains_key(name) {
                return error
                    .hint(format!("`{name}` is an image; write a template with `from = \"{name}\"`"));
            }
            suggest(error, name, self.template_names().iter(), &format!("write templates/{name}.toml"))
        })
    }

    /// Adds an image that no file of the project names, with its lock in `folder`. Returns the image.
    pub fn add_reference(&mut self, text: &str, folder: &Path) -> Result<&Image> {
        let image = ImageName::try_from(text.to_owned())
            .map_err(|why| Error::usage(why).hint("correct `--image`"))?;
        let last = image.reference.repository.rsplit('/').next().unwrap_or_default();
        let name = name_from(&format!("{last:.32}-{}", Digest::of(image.to_string()).short()));
        let lock_file = folder.join(format!("{name}.lock")).to_string_lossy().into_owned();
        let source = Source::Oci(OciSource { name: image, apt: AptChoice::None });
        let (place, disk) = (Place::new("--image", 1), disk::DiskSize::default().0);
        let image = Image { name: name.clone(), source, place, lock_file, disk };
        Ok(self.images.entry(name).or_insert(image))
    }

    /// Adds a template that is an image and nothing more, and returns its name.
    pub fn add_bare(&mut self, image: &str) -> Result<String> {
        self.require_loaded(image)?;
        if !self.images.contains_key(image) {
            let error = Error::usage(format!("there is no image `{image}`"));
            return Err(suggest(
                error,
                image,
                self.images.keys(),
                &format!(
                    "write images/{0}.toml, or name a registry's image with its tag, as {0}:latest",
                    name_from(image)
                ),
            ));
        }
        let name = name_from(&format!("bare.{image}"));
        let document = Document::of(&format!("images/{image}.toml"), format!("from = \"{image}\""));
        self.templates.insert(name.clone(), Template::load(&name, &document)?);
        Ok(self.image_template.insert(name).clone())
    }

    /// The image that a template stands on, and the templates from there up to itself.
    pub fn lineage(&self, name: &str, backend: BackendKind) -> Result<(&Image, Vec<&Template>)> {
        let mut template = self.template(name)?;
        let mut line = vec![template];
        loop {
            let from = template.from(backend)?;
            self.require_loaded(&from.value)?;
            if let Some(image) = self.images.get(&from.value) {
                line.reverse();
                return Ok((image, line));
            }
            let Some(parent) = self.templates.get(&from.value) else {
                let error = Error::usage(format!("`{}` is neither an image nor a template", from.value));
                let known = self.images.keys().chain(self.templates.keys());
                let otherwise = format!("write images/{}.toml", from.value);
                return Err(suggest(error.at(&from.place), &from.value, known, &otherwise));
            };
            if let Some(first) = line.iter().position(|seen| std::ptr::eq(*seen, parent)) {
                let names: Vec<_> = line[first..].iter().chain([&parent]).map(|t| &*t.name).collect();
                return Err(Error::usage(format!("`from` goes in a circle: {}", names.join(" → ")))
                    .at(&from.place)
                    .hint("make one of them start from an image"));
            }
            if line.len() >= MAX_LAYERS {
                return Err(Error::usage(format!(
                    "`{name}` and its ancestors pass the limit of {MAX_LAYERS} layers"
                ))
                .at(line[0].place())
                .hint("merge templates: each takes a layer"));
            }
            template = parent;
            line.push(parent);
        }
    }
}

fn suggest<'a>(error: Error, word: &str, known: impl Iterator<Item = &'a String>, otherwise: &str) -> Error {
    let known: Vec<_> = known.map(String::as_str).collect();
    match nearest(word, known.iter().copied()) {
        Some(name) => error.hint(format!("did you mean `{name}`?")),
        None if known.is_empty() || known.len() > 12 => error.hint(otherwise),
        None => error.hint(format!("{otherwise}, or choose from: {}", known.join(", "))),
    }
}

/// The files that loaded, and the mistakes of the others, each by name.
fn load_all<T>(
    folder: &Path,
    kind: &str,
    load: impl Fn(&str, &Document) -> Result<T>,
) -> Result<(BTreeMap<String, T>, BTreeMap<String, Error>)> {
    let doing = || format!("cannot list {}", folder.join(kind).display());
    let entries = match std::fs::read_dir(folder.join(kind)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Default::default()),
        entries => entries.context(doing)?,
    };
    let mut files = Vec::new();
    for entry in entries {
        files.push(entry.context(doing)?.file_name().to_string_lossy().into_owned());
    }
    files.sort();
    // Hidden files are editors' locks and macOS's resource forks.
    let names = files.iter().filter(|file| !file.starts_with('.')).filter_map(|f| f.strip_suffix(".toml"));
    let (mut loaded, mut broken) = (BTreeMap::new(), BTreeMap::new());
    for name in names {
        let file = format!("{kind}/{name}.toml");
        let named = check_name(name).map_err(|error| error.at(&Place::new(&file, 1)));
        match named.and_then(|()| load(name, &Document::read(folder, &file)?)) {
            Ok(item) => _ = loaded.insert(name.to_owned(), item),
            Err(error) => _ = broken.insert(name.to_owned(), error),
        }
    }
    Ok((loaded, broken))
}
