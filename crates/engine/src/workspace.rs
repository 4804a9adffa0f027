//! A project opened against a backend: what every stage of the pipeline works in.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;

use jiff::Timestamp;
use tmpl_backend::interrupt::Interrupt;
use tmpl_backend::timeout::wait_for_lock;
use tmpl_backend::{Backend, BackendContext, Remote, Runtime};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Result};
use tmpl_base::home::Home;
use tmpl_base::target::Size;
use tmpl_base::ui::Ui;
use tmpl_fetch::apt::{Archives, Mirrors};
use tmpl_fetch::gateway::Authority;
use tmpl_fetch::net::Downloads;
use tmpl_fetch::oci::daemon_base::ImageBuilder;
use tmpl_model::git_history::History;
use tmpl_model::plan::{self, OnMistake, Plan, PlanRequest, TraceCache};
use tmpl_model::project::Project;
use tmpl_model::receipt::BuildId;
use tmpl_trace::tree::Tree;

use crate::{Journal, Status};

/// What the engine works with, and cannot make by itself.
pub struct WorkspaceParts {
    pub backend: Backend,
    pub registry: Option<Rc<dyn Remote>>,
    pub image_builder: Box<dyn ImageBuilder>,
    /// For a backend with `Disks`: another, in which a base's packages are installed sooner.
    pub installer: Option<Rc<dyn Runtime>>,
    pub clock: Box<dyn Fn() -> Timestamp>,
    pub build_ids: Box<dyn Fn() -> Result<BuildId>>,
}

pub struct Workspace {
    pub project: Project,
    pub tree: Arc<Tree>,
    pub backend: Backend,
    pub context: BackendContext,
    pub(super) registry: Option<Rc<dyn Remote>>,
    pub(super) image_builder: Box<dyn ImageBuilder>,
    pub(super) installer: Option<Rc<dyn Runtime>>,
    clock: Box<dyn Fn() -> Timestamp>,
    pub(super) build_ids: Box<dyn Fn() -> Result<BuildId>>,
    /// As the user gave it.
    pub size: Option<Size>,
    /// Licences, from the project and from the user.
    pub accepted: BTreeSet<String>,
    /// The keys of the bases that `--force` has built again in this run.
    pub(super) forced_bases: RefCell<BTreeSet<Digest>>,
    /// The templates whose locks have changed since this run planned them.
    pub(super) relocked: RefCell<BTreeSet<String>>,
    history: OnceCell<Result<Option<History>>>,
    pub(super) downloads: OnceCell<Downloads>,
    archives: OnceCell<Archives>,
    authority: OnceCell<Result<Arc<Authority>>>,
}

impl Workspace {
    pub fn new(project: Project, context: BackendContext, parts: WorkspaceParts) -> Self {
        let WorkspaceParts { backend, registry, image_builder, installer, clock, build_ids } = parts;
        Self {
            tree: Arc::new(
                Tree::new(project.root.clone()).without_own_files(&project.folder, &context.home.path("")),
            ),
            backend,
            image_builder,
            installer,
            accepted: project.settings.accept.iter().cloned().collect(),
            size: None,
            forced_bases: RefCell::default(),
            relocked: RefCell::default(),
            registry,
            clock,
            build_ids,
            history: OnceCell::new(),
            downloads: OnceCell::new(),
            archives: OnceCell::new(),
            authority: OnceCell::new(),
            project,
            context,
        }
    }

    pub fn now(&self) -> Timestamp {
        (self.clock)()
    }

    pub fn ui(&self) -> &Ui {
        &self.context.ui
    }

    pub fn home(&self) -> &Home {
        &self.context.home
    }

    pub fn interrupt(&self) -> &Interrupt {
        &self.context.interrupt
    }

    /// For a guard, which must not go without an answer.
    pub fn history(&self) -> Result<Option<&History>> {
        let history = self.history.get_or_init(|| History::of(&self.project.folder));
        history.as_ref().map(Option::as_ref).map_err(Error::clone)
    }

    /// For what is only noted, and must not keep a checkout that git refuses from building.
    pub(super) fn known_history(&self) -> Option<&History> {
        self.history().unwrap_or_default()
    }

    /// The web address of the checkout's repository. It too is only noted.
    pub fn source(&self) -> Option<String> {
        self.known_history()?.source().unwrap_or_default()
    }

    pub fn downloads(&self) -> &Downloads {
        self.downloads.get_or_init(|| Downloads::new(self.home(), self.ui()))
    }

    pub fn archives(&self) -> &Archives {
        self.archives.get_or_init(|| {
            let mirrors = Mirrors::new(self.project.settings.apt_mirrors());
            Archives::new(self.downloads().clone(), mirrors, self.home(), self.ui())
        })
    }

    pub(super) fn authority(&self) -> Result<Arc<Authority>> {
        self.authority.get_or_init(|| Authority::new().map(Arc::new)).clone()
    }

    pub fn journal(&self, template: &str) -> Journal {
        let folder =
            format!("journal/{}/{template}/{}-{}", self.project.name, self.backend.kind, self.context.arch);
        Journal::new(self.home().clone(), folder)
    }

    /// Takes a lock among the users of this home, saying so if that means waiting for `what`.
    pub async fn lock(&self, name: &str, what: &str) -> Result<File> {
        let waiting = || self.ui().note(format!("waiting for another run that is working on {what}"));
        self.interrupt().guard(wait_for_lock(self.home(), name, waiting)).await
    }

    /// One run of this home at a time works on a template. Others wait, and then find it current.
    pub async fn lock_template(&self, template: &str) -> Result<File> {
        self.lock(&self.template_lock(template), &format!("`{template}`")).await
    }

    pub fn try_lock_template(&self, template: &str) -> Result<Option<File>> {
        self.home().try_lock(&self.template_lock(template))
    }

    fn template_lock(&self, template: &str) -> String {
        format!("{}+{template}+{}+{}", self.project.name, self.backend.kind, self.context.arch)
    }

    /// Plans the named templates, or all, and their ancestors, parents first.
    pub fn plans(&self, names: &[String]) -> Result<Vec<Rc<Plan>>> {
        self.require_whole_for(names)?;
        self.plans_with(names, None, &mut |_, error| Err(error))
    }

    /// The same, from the answers of the last such call where they still hold. They explain no input.
    pub fn quick_plans(&self, names: &[String]) -> Result<Vec<Rc<Plan>>> {
        self.require_whole_for(names)?;
        self.quick_plans_each(names, &mut |_, error| Err(error))
    }

    pub fn quick_plans_each(&self, names: &[String], on_mistake: OnMistake) -> Result<Vec<Rc<Plan>>> {
        let call =
            format!("{:?}", (&self.project.folder, names, self.backend.kind, self.context.arch, self.size));
        let trace_cache =
            TraceCache::open(self.home().path(format!("traces/{}", Digest::of(call).short())), &self.tree);
        let plans = self.plans_with(names, Some(&trace_cache), on_mistake)?;
        trace_cache.close(&self.tree);
        Ok(plans)
    }

    /// Whether steps and checks run under a watch.
    pub fn watches(&self) -> bool {
        let Some(backend) = &self.backend.read_sets else { return false };
        let obstacle = backend.obstacle();
        obstacle.inspect(|why| {
            self.ui().warn(format!("steps cannot be watched, since {why}; inputs are widened instead"))
        });
        obstacle.is_none()
    }

    fn require_whole_for(&self, names: &[String]) -> Result<()> {
        if names.is_empty() { self.project.require_whole() } else { Ok(()) }
    }

    fn plans_with(
        &self,
        names: &[String],
        trace_cache: Option<&TraceCache>,
        on_mistake: OnMistake,
    ) -> Result<Vec<Rc<Plan>>> {
        let request = PlanRequest {
            names,
            backend: self.backend.kind,
            arch: self.context.arch,
            size: self.size,
            watched: self.watches(),
            trace_cache,
        };
        let plans = plan::plan_each(&self.project, &self.tree, request, on_mistake)?;
        plans.iter().flat_map(|plan| plan.warnings()).for_each(|warning| self.ui().warn(warning));
        Ok(plans)
    }

    pub fn plan(&self, name: &str) -> Result<Rc<Plan>> {
        let mut plans = self.plans(&[name.to_owned()])?;
        plans.pop().ok_or_else(|| Error::usage(format!("there is no template `{name}`")))
    }

    /// Plans, and asks the backend how each plan stands.
    pub async fn plan_and_observe(&self, names: &[String]) -> Result<(Vec<Rc<Plan>>, Vec<Status>)> {
        let plans = self.quick_plans(names)?;
        self.observe_all(&plans).await.map(|statuses| (plans, statuses))
    }
}
