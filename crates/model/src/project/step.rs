//! `[[step]]` and `[[check]]` tables.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Place, Result};
use tmpl_trace::tree::ProjectPath;
use toml::Spanned;

use super::settings::OneOrMany;
use super::toml_file::Document;
use super::values::{
    self, Assignment, LastingPath, Located, Mode, Package, RawAssignments, Span, Text, User, VariableName,
};
use super::{Cache, HostPattern, Network};

const STEP_TIMEOUT: Duration = Duration::from_secs(3600);
const CHECK_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub struct Step {
    pub name: Option<String>,
    /// The line of the key that gives the action.
    pub place: Place,
    pub when: Option<Located<String>>,
    pub action: Action,
    pub process: Process,
    pub retries: u32,
    /// Variables of the host that the step is given, and that are never hashed or kept.
    pub secrets: Vec<String>,
    pub caches: Vec<Cache>,
    /// Whether it is lent the certificate authorities that the host trusts.
    pub host_certificates: bool,
    /// Where it may go through the gateway. Anywhere, if absent.
    pub hosts: Option<BTreeSet<HostPattern>>,
    /// Whether what it fetched with credentials may go to a registry or a vendor folder.
    pub share_private: bool,
}

#[derive(Debug)]
pub struct Check {
    pub name: Option<String>,
    pub place: Place,
    pub when: Option<Located<String>>,
    pub code: Code,
    pub process: Process,
    /// How long a failing check is tried again.
    pub wait: Duration,
}

#[derive(Debug)]
pub enum Action {
    Packages(BTreeSet<String>),
    Code(Code),
    Copy { from: ProjectPath, render: bool, placement: Placement },
    Download { url: String, sha256: Digest, unpack: bool, strip: usize, placement: Placement },
}

#[derive(Debug)]
pub enum Code {
    Script(ProjectPath),
    /// Paths or globs, each match run in turn.
    Scripts(Vec<String>),
    Inline(String),
}

impl Code {
    /// What its step or check is called, if the user has `given` that name or none.
    pub fn job_name(&self, given: &Option<String>) -> String {
        given.clone().unwrap_or_else(|| match self {
            Self::Script(path) => path.to_string(),
            Self::Scripts(patterns) => patterns.join(" "),
            Self::Inline(text) => {
                console::truncate_str(text.trim().lines().next().unwrap_or(""), 48, "…").into()
            }
        })
    }
}

/// Where a copied or downloaded thing goes.
#[derive(Clone, Debug)]
pub struct Placement {
    pub to: String,
    pub mode: Option<u32>,
    pub owner: Option<String>,
}

/// How a step or check is run and traced.
#[derive(Debug)]
pub struct Process {
    pub args: Vec<String>,
    pub env: Vec<Assignment>,
    pub user: Option<String>,
    pub cwd: Option<String>,
    pub timeout: Duration,
    pub network: Network,
    pub inputs: Vec<String>,
    pub exclude: Vec<String>,
    pub trace: bool,
}

/// Declares a table with the keys that steps and checks share. Serde's `flatten` would lose
/// lines and let unknown keys through.
macro_rules! table {
    ($name:ident { $($key:ident: $type:ty,)* }) => {
        #[derive(Default, Deserialize)]
        #[serde(deny_unknown_fields, default)]
        pub struct $name {
            name: Option<String>,
            when: Option<Spanned<String>>,
            script: Option<Spanned<String>>,
            run: Option<Spanned<Text>>,
            args: Vec<Text>,
            env: RawAssignments,
            user: Option<User>,
            cwd: Option<String>,
            timeout: Option<Span>,
            network: Option<Network>,
            inputs: Vec<String>,
            exclude: Vec<String>,
            trace: Option<bool>,
            $($key: $type,)*
        }

        impl $name {
            fn take_code(&mut self, document: &Document) -> Result<Vec<(Place, Code)>> {
                let mut found = Vec::new();
                if let Some(script) = self.script.take() {
                    found.push((document.place(script.span()), Code::Script(project_path(document, script)?)));
                }
                if let Some(run) = self.run.take() {
                    let text = document.locate_text(Spanned::new(run.span(), run.into_inner().0));
                    found.push((text.place, Code::Inline(text.value)));
                }
                Ok(found)
            }

            fn take_process(&mut self, document: &Document, timeout: Duration, network: Network) -> Process {
                Process {
                    args: self.args.drain(..).map(|arg| arg.0).collect(),
                    env: values::assignments(document, std::mem::take(&mut self.env)),
                    user: self.user.take().map(|user| user.0),
                    cwd: self.cwd.take(),
                    timeout: self.timeout.take().map_or(timeout, |span| span.0),
                    network: self.network.unwrap_or(network),
                    inputs: std::mem::take(&mut self.inputs),
                    exclude: std::mem::take(&mut self.exclude),
                    trace: self.trace.unwrap_or(true),
                }
            }
        }
    };
}

table!(RawStep {
    packages: Option<Spanned<Vec<Package>>>,
    scripts: Option<Spanned<OneOrMany>>,
    copy: Option<Spanned<RawCopy>>,
    download: Option<Spanned<RawDownload>>,
    retries: u32,
    secrets: Vec<VariableName>,
    cache: Vec<Cache>,
    host_certificates: bool,
    hosts: Option<BTreeSet<HostPattern>>,
    share_private: bool,
});

table!(RawCheck {
    wait: Option<Span>,
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawCopy {
    from: Spanned<String>,
    to: LastingPath,
    #[serde(default)]
    render: bool,
    mode: Option<Mode>,
    owner: Option<User>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawDownload {
    url: String,
    sha256: Digest,
    to: LastingPath,
    #[serde(default)]
    unpack: bool,
    #[serde(default)]
    strip: usize,
    mode: Option<Mode>,
    owner: Option<User>,
}

impl Step {
    pub(super) fn load(document: &Document, table: Spanned<RawStep>) -> Result<Self> {
        let Located { value: mut raw, place: header } = document.locate(table);
        let code = raw.take_code(document)?;
        let mut actions: Vec<_> = code.into_iter().map(|(place, code)| (place, Action::Code(code))).collect();
        if let Some(Located { value, place }) = raw.scripts.take().map(|key| document.locate(key)) {
            actions.push((place, Action::Code(Code::Scripts(value.into()))));
        }
        if let Some(Located { value, place }) = raw.packages.take().map(|key| document.locate(key)) {
            actions.push((place, Action::Packages(value.into_iter().map(|name| name.0).collect())));
        }
        if let Some(Located { value, place }) = raw.copy.take().map(|key| document.locate(key)) {
            let placement = Placement::new(value.to, value.mode, value.owner);
            let from = project_path(document, value.from)?;
            actions.push((place, Action::Copy { from, render: value.render, placement }));
        }
        if let Some(Located { value, place }) = raw.download.take().map(|key| document.locate(key)) {
            let action = value.into_action().map_err(|error| error.at(&place))?;
            actions.push((place, action));
        }
        let (place, action) =
            only(actions, &header, "step", "packages, script, scripts, run, copy, download")?;
        let secrets: Vec<_> = raw.secrets.drain(..).map(|name| name.0).collect();
        let process = raw.take_process(document, STEP_TIMEOUT, Network::Pinned);
        let step = Self {
            name: raw.name,
            when: raw.when.map(|when| document.locate(when)),
            retries: raw.retries,
            host_certificates: raw.host_certificates,
            caches: raw.cache.into_iter().map(|cache| cache.for_step(&secrets, process.network)).collect(),
            hosts: raw.hosts,
            share_private: raw.share_private,
            process,
            secrets,
            place,
            action,
        };
        step.refuse_idle_keys()?;
        Ok(step)
    }

    /// A key that would do nothing is a mistake that the author should hear of.
    fn refuse_idle_keys(&self) -> Result<()> {
        let of_gateway = [("hosts", self.hosts.is_some()), ("share_private", self.share_private)];
        let network = self.process.network;
        if let Some((key, _)) = of_gateway.iter().find(|(_, given)| *given && network != Network::Pinned) {
            return Err(Error::usage(format!("`{key}` has no effect with `network = {network}`"))
                .at(&self.place)
                .hint(format!("remove `network` to have the step pinned, or remove `{key}`")));
        }
        let (kind, hint) = match self.action {
            Action::Code(_) => return Ok(()),
            Action::Packages(_) => ("packages", "remove it, or use a `run` step"),
            Action::Copy { .. } => ("copy", "remove it; `owner` and `mode` go inside `copy`"),
            Action::Download { .. } => ("download", "remove it; `owner` and `mode` go inside `download`"),
        };
        let process = &self.process;
        let given = [
            ("args", !process.args.is_empty()),
            ("user", process.user.is_some()),
            ("cwd", process.cwd.is_some()),
            ("trace", !process.trace),
            ("host_certificates", self.host_certificates),
            ("inputs", !process.inputs.is_empty()),
            ("exclude", kind != "copy" && !process.exclude.is_empty()),
            ("secrets", kind != "packages" && !self.secrets.is_empty()),
            ("hosts", kind != "packages" && self.hosts.is_some()),
            ("share_private", kind != "packages" && self.share_private),
        ];
        match given.iter().find(|(_, given)| *given) {
            None => Ok(()),
            Some((key, _)) => Err(Error::usage(format!("`{key}` has no effect on a `{kind}` step"))
                .at(&self.place)
                .hint(hint)),
        }
    }
}

impl Check {
    pub(super) fn load(document: &Document, table: Spanned<RawCheck>) -> Result<Self> {
        let Located { value: mut raw, place: header } = document.locate(table);
        let (place, code) = only(raw.take_code(document)?, &header, "check", "script, run")?;
        if raw.network == Some(Network::Pinned) {
            return Err(Error::usage("only a step can be pinned, since a check leaves nothing in the build")
                .at(&place)
                .hint("write `network = true`, or fetch what it needs in a step"));
        }
        Ok(Self {
            process: raw.take_process(document, CHECK_TIMEOUT, Network::None),
            name: raw.name,
            when: raw.when.map(|when| document.locate(when)),
            wait: raw.wait.map_or(Duration::ZERO, |span| span.0),
            place,
            code,
        })
    }
}

impl RawDownload {
    fn into_action(self) -> Result<Action> {
        let Self { url, sha256, to, unpack, strip, mode, owner } = self;
        if !url::Url::parse(&url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            return Err(Error::usage("`url` is not an http or https address")
                .hint("write it whole; a file of the project goes in a `copy` step"));
        }
        if strip > 0 && !unpack {
            return Err(Error::usage("`strip` applies only to an archive").hint("add `unpack = true`"));
        }
        if !unpack && to.0.ends_with('/') {
            return Err(Error::usage("`to` names a folder, but the download is one file")
                .hint("give the file's whole path, or add `unpack = true`"));
        }
        Ok(Action::Download { url, sha256, unpack, strip, placement: Placement::new(to, mode, owner) })
    }
}

impl Process {
    /// As root, with no network and nothing added.
    pub fn plain(timeout: Duration) -> Self {
        RawCheck::default().take_process(&Document::of("", String::new()), timeout, Network::None)
    }
}

impl Placement {
    fn new(to: LastingPath, mode: Option<Mode>, owner: Option<User>) -> Self {
        Self { to: to.0, mode: mode.map(|mode| mode.0), owner: owner.map(|owner| owner.0) }
    }
}

fn only<T>(mut found: Vec<(Place, T)>, header: &Place, what: &str, keys: &str) -> Result<(Place, T)> {
    found.sort_by_key(|(place, _)| place.line);
    match found.pop() {
        Some(one) if found.is_empty() => Ok(one),
        Some((place, _)) => Err(Error::usage(format!("this {what} does more than one thing"))
            .at(&place)
            .hint(format!("start another [[{what}]] here; each has exactly one of: {keys}"))),
        None => Err(Error::usage(format!("this {what} does nothing"))
            .at(header)
            .hint(format!("give it one of: {keys}"))),
    }
}

pub(super) fn project_path(document: &Document, path: Spanned<String>) -> Result<ProjectPath> {
    let Located { value, place } = document.locate(path);
    ProjectPath::new(&value).ok_or_else(|| {
        Error::usage(format!("`{value}` is not inside the project"))
            .at(&place)
            .hint("give a path relative to the project's root, or widen `root` in tmpl.toml")
    })
}
