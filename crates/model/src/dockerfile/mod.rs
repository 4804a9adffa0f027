//! What a Dockerfile needs: its images and its files, found without running it.
//!
//! The builder is given the user's own instructions, each on its line, with these changes:
//!
//! - Each image is a pinned one, and a stage that the target does not need is empty.
//! - Each path in the context begins with [`CONTEXT`].
//! - A base's `ONBUILD` triggers are written out after `FROM`, since they need the same changes.

mod context;
mod ignore;
mod sources;
mod stages;
mod syntax;
mod words;

use std::collections::BTreeMap;

use tmpl_base::error::{Error, Place, Result};
use tmpl_base::target::Arch;

use crate::pin::{ImageName, OciPin};
use crate::project::Env;

pub use context::files;
pub use sources::Source;
pub use words::Lexer;

/// Where the builder finds the files, so that `COPY .` cannot take the rewritten text with them.
pub const CONTEXT: &str = "context";
/// Stands for the start of the pinned images' names, which only a build knows.
const MARK: u8 = 0;

pub struct Request<'a> {
    pub text: &'a [u8],
    /// Of its first line.
    pub place: &'a Place,
    pub args: &'a Env,
    pub target: Option<&'a str>,
    pub arch: Arch,
    /// The `ENV` and the triggers of an image that is not among them are unknown.
    pub pins: &'a [OciPin],
}

#[derive(Default)]
pub struct DockerfileAnalysis {
    pub images: Vec<ImageName>,
    /// The one of them that the result stands on.
    pub root: Option<ImageName>,
    /// The result's `ENV`.
    pub env: Env,
    pub sources: Vec<Source>,
    /// Whether it can take from the network what no hash fixes.
    pub fetches: bool,
    /// Whether an `ADD` takes something from the network, with a checksum or without.
    pub adds_remote: bool,
    /// What to build, by the line on which each part begins.
    parts: BTreeMap<usize, Vec<u8>>,
}

pub fn read(request: &Request) -> Result<DockerfileAnalysis> {
    if request.text.contains(&MARK) {
        return Err(Error::usage("this is not text").at(request.place).hint("save it as UTF-8"));
    }
    let parsed = syntax::parse(request.text).map_err(|(line, why)| request.fault(line, why))?;
    if request.args.contains_key("BUILDKIT_SYNTAX") {
        return Err(Error::usage("tmpl cannot pin the front end that `BUILDKIT_SYNTAX` names")
            .hint("take it out of `args`"));
    }
    if let Some((line, name)) = parsed.frontend.as_ref().filter(|(_, name)| !is_dockers(name)) {
        return Err(request.fault(*line, format!("tmpl cannot tell which files `{name}` reads")));
    }
    stages::read(request, parsed.lexer, &parsed.instructions)
}

/// Docker's own front end, from any registry.
fn is_dockers(frontend: &str) -> bool {
    ImageName::try_from(frontend.to_owned()).is_ok_and(|image| {
        image.reference.name().trim_end_matches("-upstream").ends_with("/docker/dockerfile")
    })
}

impl DockerfileAnalysis {
    /// What to build, where each of `images` is called `prefix` and its position.
    pub fn text(&self, prefix: &str) -> Vec<u8> {
        let mut lines: Vec<&[u8]> = Vec::new();
        for (&line, part) in &self.parts {
            lines.resize(line.max(lines.len()), b"");
            lines.extend(part.split(|byte| *byte == b'\n'));
        }
        lines.push(b"");
        Vec::from_iter(lines.join(&b'\n').split(|byte| *byte == MARK)).join(prefix.as_bytes())
    }
}

impl Request<'_> {
    fn place(&self, line: usize) -> Place {
        Place::new(&self.place.file, self.place.line + line as u32)
    }

    fn fault(&self, line: usize, why: impl Into<String>) -> Error {
        Error::usage(why).at(&self.place(line)).hint("correct the Dockerfile")
    }
}
