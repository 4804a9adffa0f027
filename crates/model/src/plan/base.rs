//! An image with its pin: what the first step of a chain starts from.

use tmpl_base::error::Result;
use tmpl_base::target::{Arch, BackendKind, Target};
use tmpl_trace::tree::{Role, Tree};

use super::manifest::{Section, scheme};
use super::{DockerfilePlan, InputSet, Item, Plan, Reason};
use crate::pin::{Lock, OciSource};
use crate::project::{Cloud, Env, Image, Project, Source};
use crate::{guest, lock_file};

pub struct Base {
    pub image: Image,
    /// Absent if the image needs none, or has none that fits it.
    pub lock: Option<Lock>,
    /// The project files that the image is made of.
    pub input_set: InputSet,
    pub env: Env,
    pub dockerfile: Option<DockerfilePlan>,
}

impl Base {
    pub fn new(project: &Project, tree: &Tree, image: &Image, arch: Arch) -> Result<Self> {
        let mut base = Self::for_locking(project, tree, image, arch)?;
        if let Some(dockerfile) = &mut base.dockerfile {
            dockerfile.gather(tree, &mut base.input_set).map_err(|error| error.at(&image.place))?;
        }
        Ok(base)
    }

    /// Without a Dockerfile's files. Which ones it reads depends on the lock, so a missing one must not keep that
    /// from moving.
    pub fn for_locking(project: &Project, tree: &Tree, image: &Image, arch: Arch) -> Result<Self> {
        let file = image.lock_file();
        let lock =
            if image.source.needs_lock() { Lock::read(&project.folder.join(&file), &file)? } else { None };
        if lock.is_none() && image.source.needs_lock() {
            lock_file::refuse_unfetched(tree, &project.folder.join(&file))
                .map_err(|error| error.at(&image.place))?;
        }
        let (mut input_set, mut env, mut dockerfile) = (InputSet::default(), guest::plain_env(), None);
        let fits = match &image.source {
            Source::Bootstrap(archive) | Source::Cloud(Cloud { apt: Some(archive), .. }) => {
                lock.as_ref().is_some_and(|it| it.images().is_empty() && it.fits(archive, arch))
            }
            Source::Cloud(_) => false,
            Source::Provider(provider) => lock.as_ref().is_some_and(|lock| provider.fits(lock)),
            Source::Oci(OciSource { name, apt }) => {
                env.extend(
                    lock.iter().flat_map(|it| it.image(name, arch)).flat_map(|pin| pin.env[&arch].clone()),
                );
                lock.as_ref()
                    .is_some_and(|it| it.fits_images(std::slice::from_ref(name), Some(name), apt, arch))
            }
            Source::Dockerfile(source) => {
                let planned =
                    DockerfilePlan::new(tree, source, arch, lock.as_ref().map_or(&[], Lock::images));
                let DockerfilePlan { reading, .. } =
                    dockerfile.insert(planned.map_err(|error| error.at(&image.place))?);
                env.clone_from(&reading.env);
                lock.as_ref().is_some_and(|it| {
                    it.fits_images(&reading.images, reading.root.as_ref(), &source.apt, arch)
                })
            }
            Source::Rootfs(path) => {
                let content = tree.content(path, Role::Data).map_err(|error| error.at(&image.place))?;
                input_set.items.insert(path.clone(), Item::File { content, executable: false });
                false
            }
        };
        let lock = lock.filter(|_| fits);
        env.extend(lock.iter().flat_map(|lock| lock.env().clone()));
        Ok(Self { image: image.clone(), lock, input_set, env, dockerfile })
    }

    pub fn pinned(&self) -> bool {
        self.lock.is_some() || !self.image.source.needs_lock()
    }

    /// Whether it is an OCI image, with an `ENV`, a `USER` and a `WORKDIR`.
    pub fn has_config(&self) -> bool {
        matches!(self.image.source, Source::Oci(_) | Source::Dockerfile(_))
    }

    /// Whether forks may take anything from it.
    pub fn can_be_inherited(&self) -> bool {
        !matches!(self.image.source, Source::Bootstrap(_) | Source::Provider(_))
    }

    /// The backend whose own machine this is.
    pub fn provider(&self) -> Option<BackendKind> {
        if let Source::Provider(provider) = self.image.source { Some(provider.backend()) } else { None }
    }

    /// boat builds only on its own machine, and no other backend has that.
    pub fn misfit(&self, backend: BackendKind) -> Option<Reason> {
        let name = &self.image.name;
        let problem = match self.provider() {
            Some(own) if own != backend => format!("image `{name}` is {own}'s own machine"),
            None if backend != BackendKind::Qemu && matches!(self.image.source, Source::Cloud(_)) => {
                format!("image `{name}` is a disk, which only qemu can boot")
            }
            None if backend == BackendKind::Boat => format!("boat has no custom images, such as `{name}`"),
            _ => return None,
        };
        let remedy = "give each backend its image, as in `from = { default = \"debian\", boat = \"boat\" }`";
        Some(Reason::Withheld { problem, remedy: remedy.into() })
    }

    pub(super) fn section(&self, target: Target, parent: Option<&Plan>) -> Section {
        let mut section = Section::new(parent.map_or(&self.image.name, |parent| &parent.name));
        section.set("scheme", scheme(target.backend));
        section.set("backend", target.backend);
        section.set("arch", target.arch);
        if let Some(parent) = parent {
            section.set("parent", parent.fingerprint);
            return section;
        }
        self.input_set.describe(&mut section);
        self.dockerfile.iter().for_each(|dockerfile| dockerfile.describe(&mut section));
        for (name, value) in self.lock.iter().flat_map(|lock| lock.fields(target.arch)) {
            section.set(format!("pin:{name}"), value);
        }
        if matches!(self.image.source, Source::Bootstrap(_)) {
            section.uses(&[guest::BOOTSTRAP]);
        }
        if self.can_be_inherited() {
            section.uses(&[guest::INHERIT]);
        }
        if target.backend == BackendKind::Qemu {
            section.set("disk", self.image.disk);
            if let Source::Bootstrap(archive) = &self.image.source {
                section.set_list("packages", &guest::qemu::packages(archive));
                section.uses(&[guest::qemu::MACHINE]);
            }
        }
        if let Source::Cloud(cloud) = &self.image.source {
            section.set("cloud", cloud.sha256);
            section.uses(&[guest::qemu::CLOUD]);
        }
        if self.provider().is_some() {
            section.uses(&guest::boat::HASHED);
        }
        section
    }
}
