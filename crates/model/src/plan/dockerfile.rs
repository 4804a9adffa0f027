//! A base that a Dockerfile makes: what is hashed of it, and what the builder is sent.

use std::collections::BTreeSet;

use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Place, Result};
use tmpl_base::target::Arch;
use tmpl_trace::tree::{Entry, ProjectPath, Role, Tree, normalised};

use super::{InputSet, Section};
use crate::dockerfile::{self, DockerfileAnalysis, Request};
use crate::pin::OciPin;
use crate::project::{Dockerfile, DockerfileText};

pub struct DockerfilePlan {
    pub source: Dockerfile,
    pub reading: DockerfileAnalysis,
    /// The part of the base's shipment that the builder gets: all but the Dockerfile, unless that is copied.
    pub sent: BTreeSet<ProjectPath>,
    /// With no link in it.
    pub context: ProjectPath,
    text: Vec<u8>,
    place: Place,
}

impl DockerfilePlan {
    /// Looks at no file of the context.
    pub(super) fn new(tree: &Tree, source: &Dockerfile, arch: Arch, pins: &[OciPin]) -> Result<Self> {
        let (text, place) = match &source.text {
            DockerfileText::Inline(text) => (text.value.as_bytes().to_vec(), text.place.clone()),
            DockerfileText::File(file) => {
                (normalised(&tree.read(file)?).into_owned(), Place::new(file.as_str(), 1))
            }
        };
        let context = tree.resolve(&source.context)?;
        if context.entry != Some(Entry::Folder) {
            return Err(Error::usage(format!("the context `{}` is not a folder", source.context))
                .hint("give `context` a folder, relative to the project's root"));
        }
        let (reading, sent) = Default::default();
        let unread = Self { source: source.clone(), reading, sent, context: context.path, text, place };
        Ok(Self { reading: unread.read(arch, pins)?, ..unread })
    }

    /// What it needs on these images.
    pub fn read(&self, arch: Arch, pins: &[OciPin]) -> Result<DockerfileAnalysis> {
        let Self { text, place, source: Dockerfile { args, target, .. }, .. } = self;
        dockerfile::read(&Request { text, place, args, target: target.as_deref(), arch, pins })
    }

    /// Finds the files that it reads.
    pub(super) fn gather(&mut self, tree: &Tree, input_set: &mut InputSet) -> Result<()> {
        let file = if let DockerfileText::File(file) = &self.source.text { Some(file) } else { None };
        if let Some(file) = file {
            input_set.add(tree, &tree.resolve(file)?.path, Role::Sourced)?;
        }
        let sent = dockerfile::files(tree, &self.context, file, &self.reading.sources)?;
        sent.iter().try_for_each(|path| input_set.add(tree, path, Role::Data))?;
        sent.iter().try_for_each(|path| input_set.keep_private(tree, path))?;
        self.sent = sent;
        // A pin may yet narrow them.
        if self.reading.sources.iter().any(|source| source.provisional) {
            return Ok(());
        }
        super::input_set::check_limits([&*input_set].into_iter())
    }

    pub(super) fn describe(&self, section: &mut Section) {
        let Dockerfile { text, context, args, target, apt: _ } = &self.source;
        match text {
            DockerfileText::File(file) => section.set("dockerfile", file),
            DockerfileText::Inline(text) => section.set("dockerfile_inline", Digest::of(&text.value)),
        }
        section.set("context", context);
        section.set_some("target", target.as_ref());
        args.iter().for_each(|(name, value)| section.set(format!("arg:{name}"), value));
    }
}
