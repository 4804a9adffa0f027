//! One step or check with everything decided: what runs, with which files, and how that is hashed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use humantime::format_duration;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Place, Result};
use tmpl_base::target::Target;
use tmpl_trace::tree::{Entry, ProjectPath, Role, Tree};
use tmpl_trace::{DEFAULT_MOUNT, Request, Start, Trace};

use super::env_expansion::Expander;
use super::input_notes::overlooked_edits;
use super::render::{holds, render};
use super::{Base, Fork, InputSet, Section, TraceCache, learned_inputs};
use crate::fetches::{FetchSlot, Fetches};
use crate::project::{
    Action, Cache, Check, Code, Env, HostPattern, Located, Network, Placement, Process, Step, Template,
};
use crate::reads::{Facts, JobKind, TemplateLock};
use crate::{guest, strict_shell};

pub struct Job {
    /// The template that declares it.
    pub template: String,
    pub place: Place,
    pub work: Work,
    /// Its name, and what is hashed of it.
    pub section: Section,
    pub trace: Trace,
    pub input_set: InputSet,
    /// What the locks have for it, and the inputs that only they bring.
    pub facts: Facts,
    pub learned: BTreeMap<ProjectPath, Role>,
    pub mount: String,
    pub env: Env,
    pub user: Option<String>,
    /// It is a check that runs as the image's `USER`, whom a plan cannot know.
    takes_base_user: bool,
    pub cwd: Option<String>,
    pub network: Network,
    pub timeout: Duration,
    pub retries: u32,
    pub wait: Duration,
    pub secrets: Vec<String>,
    pub caches: Vec<Cache>,
    pub host_certificates: bool,
    pub hosts: Option<BTreeSet<HostPattern>>,
    pub share_private: bool,
    /// Only a pinned step has one.
    pub fetch_slot: Option<FetchSlot>,
    /// What the lock has there.
    pub fetches: Fetches,
}

pub enum Work {
    Packages(Vec<String>),
    Scripts {
        paths: Vec<ProjectPath>,
        args: Vec<String>,
    },
    Inline {
        text: String,
        args: Vec<String>,
    },
    /// `from` has no links in it.
    Copy {
        from: ProjectPath,
        placement: Placement,
    },
    Write {
        text: String,
        executable: bool,
        placement: Placement,
    },
    Download {
        url: String,
        sha256: Digest,
        unpack: bool,
        strip: usize,
        placement: Placement,
    },
    /// With the inputs of `start` and `ready`.
    Seal(InputSet),
}

impl Job {
    pub fn name(&self) -> &str {
        &self.section.name
    }

    pub fn runs_code(&self) -> bool {
        matches!(self.work, Work::Scripts { .. } | Work::Inline { .. })
    }

    /// Whether it was planned to run under a watch.
    pub fn is_watched(&self) -> bool {
        self.runs_code() && self.trace.request.as_ref().is_some_and(|request| request.watched)
    }
}

/// What a template's jobs are planned in.
pub(super) struct Scope<'a> {
    pub tree: &'a Arc<Tree>,
    pub trace_cache: Option<&'a TraceCache>,
    pub target: Target,
    pub expander: Expander<'a>,
    pub env: &'a Env,
    pub template: &'a Template,
    pub watched: bool,
    /// The locks that speak of these jobs, and the names of all jobs of their kind.
    pub locks: &'a [&'a TemplateLock],
    pub declared: &'a BTreeSet<String>,
}

impl Scope<'_> {
    pub fn takes(&self, when: Option<&Located<String>>) -> Result<bool> {
        when.map_or(Ok(true), |when| holds(when, self.target, self.env))
    }

    pub fn step(&self, step: &Step) -> Result<Job> {
        let Step {
            name,
            place,
            when: _,
            action,
            process,
            retries,
            secrets,
            caches,
            host_certificates,
            hosts,
            share_private,
        } = step;
        let mut job = self.job(place, process)?;
        (job.host_certificates, job.hosts, job.share_private) =
            (*host_certificates, hosts.clone(), *share_private);
        job.section.set_some("hosts", hosts.as_ref().map(|hosts| serde_json::json!(hosts)));
        (job.retries, job.secrets, job.caches) = (*retries, secrets.clone(), caches.clone());
        // What a step writes in a cache is absent from its layer.
        caches.iter().for_each(|cache| job.section.set(format!("cache:{}", cache.path), "kept apart"));
        job.section.set_some("host_certificates", host_certificates.then_some(true));
        match action {
            Action::Code(code) => self.code(&mut job, JobKind::Step, name, code, process),
            Action::Packages(names) => self.packages(&mut job, names),
            Action::Copy { from, render, placement } => {
                self.copy(&mut job, from, *render, placement, process)
            }
            Action::Download { url, sha256, unpack, strip, placement } => {
                job.section.name = format!("download {}", placement.to);
                job.section.set("download", sha256);
                job.section.set_some("unpack", unpack.then_some(format!("strip {strip}")));
                describe_placement(&mut job, placement);
                let (url, placement) = (url.clone(), placement.clone());
                job.work = Work::Download { url, sha256: *sha256, unpack: *unpack, strip: *strip, placement };
                Ok(())
            }
        }
        .map_err(|error| error.at(place))?;
        Ok(self.finished(job, name))
    }

    pub fn check(&self, check: &Check, fork: &Fork, base: &Base) -> Result<Job> {
        let Check { name, place, when: _, code, process, wait } = check;
        let mut job = self.job(place, process)?;
        job.wait = *wait;
        job.section.set("timeout", format_duration(job.timeout));
        job.section.set("wait", format_duration(job.wait));
        job.user = job.user.or_else(|| fork.user.clone());
        job.takes_base_user = job.user.is_none() && base.has_config();
        job.cwd = job.cwd.or_else(|| fork.cwd.clone());
        job.env.insert("TMPL_EVIDENCE".into(), guest::EVIDENCE.into());
        self.code(&mut job, JobKind::Check, name, code, process).map_err(|error| error.at(place))?;
        Ok(self.finished(job, name))
    }

    pub fn job(&self, place: &Place, process: &Process) -> Result<Job> {
        let mut env = self.env.clone();
        let mount = self.template.mount.as_deref().or(Some(DEFAULT_MOUNT));
        Expander { mount, ..self.expander }.overlay(&mut env, &process.env)?;
        Ok(Job {
            template: self.template.name.clone(),
            place: place.clone(),
            work: Work::Packages(Vec::new()),
            section: Section::new(""),
            trace: Trace::default(),
            input_set: InputSet::default(),
            facts: Facts::new(),
            learned: BTreeMap::new(),
            mount: DEFAULT_MOUNT.to_owned(),
            env,
            user: process.user.clone(),
            takes_base_user: false,
            cwd: process.cwd.clone(),
            network: process.network,
            timeout: process.timeout,
            retries: 0,
            wait: Duration::ZERO,
            secrets: Vec::new(),
            caches: Vec::new(),
            host_certificates: false,
            hosts: None,
            share_private: false,
            fetch_slot: None,
            fetches: Fetches::new(),
        })
    }

    fn finished(&self, mut job: Job, name: &Option<String>) -> Job {
        if let Some(name) = name {
            job.section.name.clone_from(name);
        }
        // Of data, a trace adds only reasons to what the input set has, and they take most of a plan's memory.
        if self.trace_cache.is_some() {
            let items = &job.input_set.items;
            job.trace.inputs.retain(|path, input| input.role > Role::Data || !items.contains_key(path));
        }
        job
    }

    fn packages(&self, job: &mut Job, names: &BTreeSet<String>) -> Result<()> {
        job.section.name = packages_name(names);
        names.iter().for_each(|name| job.section.set(format!("package:{name}"), "installed"));
        job.section.uses(&[guest::PACKAGES, guest::PREPARE, guest::TIDY]);
        describe_process(job);
        job.work = Work::Packages(names.iter().cloned().collect());
        Ok(())
    }

    fn code(
        &self,
        job: &mut Job,
        kind: JobKind,
        name: &Option<String>,
        code: &Code,
        process: &Process,
    ) -> Result<()> {
        job.section.name = code.job_name(name);
        if let Some(mount) = &self.template.mount {
            job.mount.clone_from(mount);
        }
        job.cwd = job.cwd.take().map(|cwd| guest_folder(&cwd, &job.mount));
        job.env.insert("TMPL_SRC".into(), job.mount.clone());
        job.env.insert("TMPL_BACKEND".into(), self.target.backend.to_string());
        job.env.insert("TMPL_ARCH".into(), self.target.arch.to_string());
        job.env.insert("TMPL_SIZE".into(), self.target.size.to_string());

        let args = process.args.clone();
        let start = match code {
            Code::Script(path) => Start::Script { path: path.clone(), args: args.clone() },
            Code::Scripts(patterns) => Start::Scripts { patterns: patterns.clone(), args: args.clone() },
            Code::Inline(text) => Start::Inline { text: text.clone(), args: args.clone() },
        };
        self.trace(job, start, process)?;
        let facts = self.locks.iter().flat_map(|lock| lock.facts(kind, job.name(), self.declared)).collect();
        learned_inputs::add(job, self.tree, facts)?;
        // Only what is hashed may reach the guest, and a size is hashed only where it is read.
        if !job.trace.variables_read.contains("TMPL_SIZE") {
            job.env.remove("TMPL_SIZE");
        }
        if let Some(folder) = job.cwd.as_deref().and_then(|cwd| cwd.strip_prefix(&format!("{}/", job.mount)))
        {
            let folder = ProjectPath::try_from(folder.to_owned()).map_err(Error::usage)?;
            job.input_set.add(self.tree, &folder, Role::Data)?;
            job.learned.remove(&folder);
        }

        job.section.set_list("args", &args);
        job.section.uses(&[guest::PREPARE, guest::RUN, guest::LINES, guest::TIDY]);
        job.input_set.describe(&mut job.section);
        describe_process(job);
        job.work = if let Code::Inline(text) = code {
            job.section.set("run", text);
            job.section.uses(&[strict_shell::HELPERS]);
            Work::Inline { text: text.clone(), args }
        } else {
            let paths = job.trace.scripts.clone();
            job.section.set_list("scripts", &paths.iter().map(ProjectPath::as_str).collect::<Vec<_>>());
            Work::Scripts { paths, args }
        };
        Ok(())
    }

    fn copy(
        &self,
        job: &mut Job,
        from: &ProjectPath,
        rendered: bool,
        to: &Placement,
        how: &Process,
    ) -> Result<()> {
        job.section.name = format!("copy {from}");
        self.trace(job, Start::Data { path: from.clone() }, how)?;
        let found = self.tree.resolve(from)?;
        let mut placement = to.clone();
        if found.entry != Some(Entry::Folder) && placement.to.ends_with('/') {
            placement.to += from.name().strip_suffix(".j2").filter(|_| rendered).unwrap_or(from.name());
        }
        if !rendered {
            describe_placement(job, &placement);
            placement.mode.into_iter().for_each(|mode| job.input_set.yield_to(mode));
            job.section.set("copy", from);
            job.input_set.describe(&mut job.section);
            job.work = Work::Copy { from: found.path, placement };
            return Ok(());
        }
        let output = render(self.tree, from, self.target, &job.env)?;
        let executable = found.entry == Some(Entry::File { executable: true });
        for (includer, name, path) in &output.includes {
            job.trace.add_include(self.tree, includer, name, path)?;
        }
        // The text holds whatever it includes.
        let mut private = self.tree.private_mode(&found.path)?;
        for path in job.trace.inputs.keys() {
            let included = self
                .tree
                .private_mode(path)?
                .filter(|_| self.tree.entry(path).is_ok_and(|it| it != Some(Entry::Folder)));
            private = private.or(included.map(|_| if executable { 0o700 } else { 0o600 }));
        }
        placement.mode = placement.mode.or(private);
        describe_placement(job, &placement);
        let kind = if executable { "executable" } else { "file" };
        job.section.set(format!("rendered:{from}"), format!("{kind} {}", Digest::of(&output.text)));
        job.work = Work::Write { text: output.text, executable, placement };
        Ok(())
    }

    pub fn trace(&self, job: &mut Job, start: Start, process: &Process) -> Result<()> {
        let mut request = Request::new(start, job.place.clone());
        let user = job.user.as_deref().or((!job.takes_base_user).then_some("root"));
        let root = matches!(user, Some("root" | "0"));
        let name = user.and_then(|user| user.split(':').next());
        let name = name.filter(|name| name.parse::<u32>().is_err()).map(str::to_owned);
        request.env.insert("HOME".into(), root.then(|| "/root".into()));
        request.env.extend(["USER", "LOGNAME"].map(|variable| (variable.into(), name.clone())));
        request.env.extend(job.env.iter().map(|(name, value)| (name.clone(), Some(value.clone()))));
        request.env.extend(job.secrets.iter().map(|name| (name.clone(), None)));
        request.cwd = job.cwd.clone().unwrap_or(request.cwd);
        request.mount.clone_from(&job.mount);
        request.inputs.clone_from(&process.inputs);
        request.exclude.clone_from(&process.exclude);
        (request.follow, request.watched) = (process.trace, self.watched);
        job.trace = match self.trace_cache {
            Some(trace_cache) => trace_cache.trace(self.tree, &request)?,
            None => tmpl_trace::trace(self.tree, &request)?,
        };
        job.input_set = InputSet::of(self.tree, &job.trace)?;
        job.trace.warnings.extend(overlooked_edits(self.tree, &job.input_set, &job.place));
        Ok(())
    }
}

pub(super) fn packages_name(names: &BTreeSet<String>) -> String {
    let name = names.iter().fold("packages".to_owned(), |name, package| name + " " + package);
    console::truncate_str(&name, 48, "…").into()
}

/// A `cwd` is a guest path, or else a folder of the project.
fn guest_folder(cwd: &str, mount: &str) -> String {
    match cwd.strip_prefix("$TMPL_SRC").or_else(|| cwd.strip_prefix("${TMPL_SRC}")) {
        Some(rest) => format!("{mount}{rest}"),
        None if cwd.starts_with('/') => cwd.to_owned(),
        None if cwd == "." => mount.to_owned(),
        None => format!("{mount}/{cwd}"),
    }
}

fn describe_process(job: &mut Job) {
    let section = &mut job.section;
    job.env.iter().for_each(|(name, value)| section.set(format!("env:{name}"), value));
    job.secrets.iter().for_each(|name| section.set(format!("secret:{name}"), "given"));
    section.set_some("user", job.user.as_ref());
    section.set_some("cwd", job.cwd.as_ref());
    section.set("network", job.network);
}

/// Placing files needs no network and reads no variable, so neither is hashed or given.
fn describe_placement(job: &mut Job, Placement { to, mode, owner }: &Placement) {
    job.network = Network::None;
    job.section.set("to", to);
    job.section.set_some("mode", mode.map(|mode| format!("{mode:o}")));
    job.section.set_some("owner", owner.as_ref());
    job.section.uses(&[guest::PLACE]);
}
