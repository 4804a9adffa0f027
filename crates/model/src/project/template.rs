//! `templates/NAME.toml`, before anything is inherited or decided.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use tmpl_base::error::{Error, Place, Result};
use tmpl_base::target::{BackendKind, Size};
use tmpl_trace::tree::ProjectPath;
use toml::Spanned;

use super::fork_hooks::{Hook, RawHook};
use super::step::{Check, RawCheck, RawStep, Step, project_path};
use super::toml_file::Document;
use super::values::{self, Assignment, GuestPath, Located, RawAssignments, Span, User};

#[derive(Debug)]
pub struct Template {
    pub name: String,
    pub description: String,
    from: Located<BTreeMap<String, String>>,
    pub size: Option<Size>,
    pub min_size: Option<Located<Size>>,
    pub requires: Vec<Requirement>,
    pub save_timeout: Duration,
    /// Where steps and checks see their inputs, if not in the usual place.
    pub mount: Option<String>,
    pub env: Vec<Assignment>,
    pub steps: Vec<Step>,
    pub fork: Fork,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub enum Requirement {
    Kvm,
    License(String),
}

#[derive(Debug)]
pub struct Fork {
    /// Of `start`, or else of `ready` or `user`.
    pub place: Option<Place>,
    pub user: Option<String>,
    pub cwd: Option<String>,
    pub env: Vec<Assignment>,
    pub start: Option<Hook>,
    pub ready: Option<Hook>,
    pub timeout: Option<Duration>,
    pub compose: Option<ProjectPath>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawTemplate {
    #[serde(default)]
    description: String,
    from: Spanned<RawFrom>,
    size: Option<Size>,
    min_size: Option<Spanned<Size>>,
    #[serde(default)]
    requires: Vec<Requirement>,
    save_timeout: Option<Span>,
    mount: Option<Spanned<GuestPath>>,
    #[serde(default)]
    env: RawAssignments,
    #[serde(default)]
    step: Vec<Spanned<RawStep>>,
    #[serde(default)]
    fork: RawFork,
    #[serde(default)]
    check: Vec<Spanned<RawCheck>>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "`from` is not a name; write \"debian\" or { default = \"debian\", boat = \"boat\" }"
)]
enum RawFrom {
    Name(String),
    PerBackend(BTreeMap<String, String>),
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct RawFork {
    user: Option<Spanned<User>>,
    cwd: Option<GuestPath>,
    env: RawAssignments,
    start: Option<Spanned<RawHook>>,
    ready: Option<Spanned<RawHook>>,
    timeout: Option<Span>,
    compose: Option<Spanned<String>>,
}

impl Template {
    /// Of steps, and of checks: in one file, and in a chain of templates.
    pub const MAX_JOBS: usize = 400;

    pub(super) fn load(name: &str, document: &Document) -> Result<Self> {
        let raw: RawTemplate = document.parse()?;
        let surplus = [
            (raw.step.get(Self::MAX_JOBS).map(Spanned::span), "steps", "join steps with `scripts`"),
            (raw.check.get(Self::MAX_JOBS).map(Spanned::span), "checks", "join checks in one script"),
        ];
        if let Some((Some(span), what, hint)) = surplus.into_iter().find(|(span, ..)| span.is_some()) {
            let message = format!("`{name}` passes the limit of {} {what}", Self::MAX_JOBS);
            return Err(Error::usage(message).at(&document.place(span)).hint(hint));
        }
        let checks = raw.check.into_iter().map(|check| Check::load(document, check));
        let template = Self {
            name: name.to_owned(),
            description: raw.description,
            from: parents(document.locate(raw.from))?,
            size: raw.size,
            min_size: raw.min_size.map(|size| document.locate(size)),
            requires: raw.requires,
            save_timeout: raw.save_timeout.map_or(Duration::from_secs(3600), |span| span.0),
            mount: raw.mount.map(|path| mount(document.locate(path))).transpose()?,
            env: values::assignments(document, raw.env),
            steps: raw.step.into_iter().map(|step| Step::load(document, step)).collect::<Result<_>>()?,
            checks: checks.collect::<Result<_>>()?,
            fork: Fork {
                place: [
                    raw.fork.start.as_ref().map(Spanned::span),
                    raw.fork.ready.as_ref().map(Spanned::span),
                    raw.fork.user.as_ref().map(Spanned::span),
                ]
                .into_iter()
                .flatten()
                .next()
                .map(|span| document.place(span)),
                user: raw.fork.user.map(|user| user.into_inner().0),
                cwd: raw.fork.cwd.map(|cwd| cwd.0),
                env: values::assignments(document, raw.fork.env),
                start: raw.fork.start.map(|hook| Hook::load(document, hook)).transpose()?,
                ready: raw.fork.ready.map(|hook| Hook::load(document, hook)).transpose()?,
                timeout: raw.fork.timeout.map(|span| span.0),
                compose: raw.fork.compose.map(|path| project_path(document, path)).transpose()?,
            },
        };
        Ok(template)
    }

    /// The image or template that this one starts from.
    pub fn from(&self, backend: BackendKind) -> Result<Located<String>> {
        let Located { value: choices, place } = &self.from;
        let name = choices.get(backend.as_str()).or_else(|| choices.get("default")).ok_or_else(|| {
            Error::usage(format!("`from` names nothing for the {backend} backend"))
                .at(place)
                .hint(format!("add `{backend} = …` or `default = …` to it"))
        })?;
        Ok(Located { value: name.clone(), place: place.clone() })
    }

    pub fn place(&self) -> &Place {
        &self.from.place
    }
}

fn parents(Located { value, place }: Located<RawFrom>) -> Result<Located<BTreeMap<String, String>>> {
    let value = match value {
        RawFrom::Name(name) => BTreeMap::from([("default".to_owned(), name)]),
        RawFrom::PerBackend(choices) => choices,
    };
    match value.keys().find(|key| *key != "default" && BackendKind::named(key).is_none()) {
        None => Ok(Located { value, place }),
        Some(key) => Err(Error::usage(format!("unknown key `{key}` in `from`"))
            .at(&place)
            .hint("the keys here are: default, local, docker, qemu, boat")),
    }
}

fn mount(path: Located<GuestPath>) -> Result<String> {
    let mount = path.value.0.trim_end_matches('/');
    if matches!(mount.split('/').nth(1), None | Some("tmpl" | "proc" | "sys" | "dev")) {
        return Err(Error::usage(format!("the inputs cannot be put at {}", path.value.0))
            .at(&path.place)
            .hint("choose a folder that the guest does not have, such as /opt/provision"));
    }
    Ok(mount.to_owned())
}

impl TryFrom<String> for Requirement {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.split_once(':') {
            None if text == "kvm" => Ok(Self::Kvm),
            Some(("license" | "licence", name)) if !name.is_empty() => Ok(Self::License(name.to_owned())),
            _ => Err(format!("`{text}` is not a requirement; write \"kvm\" or \"license:NAME\"")),
        }
    }
}
