//! A machine with a checkout and a home of its own. Its project has `base`, and `app` on that, with a step and a
//! check each.

use std::cell::Cell;
use std::fs::{self, File};
use std::rc::Rc;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use tempfile::TempDir;
use tmpl_backend::BackendContext;
use tmpl_backend::testing::conformance::tar_with;
use tmpl_backend::testing::memory::{Calls, Memory, MemoryRegistry};
use tmpl_base::error::Result;
use tmpl_base::home::Home;
use tmpl_base::target::{Arch, BackendKind};
use tmpl_base::ui::{Ui, Verbosity};
use tmpl_fetch::oci::Bases;
use tmpl_fetch::oci::daemon_base::{BuildRequest, ImageBuilder};
use tmpl_fetch::oci::layer::Flat;
use tmpl_model::pin::{ImageName, OciPin};
use tmpl_model::plan::Inherited;
use tmpl_model::project::Project;

use super::guest;
use crate::{Options, Outcome, Status, Workspace, WorkspaceParts};

pub const TEMPLATES: [&str; 2] = ["base", "app"];
/// A build whose step has written this fails its check.
pub const BAD: &str = "bad";
/// For this, the step itself fails.
pub const BROKEN: &str = "broken";

/// What runners have in common. Time moves a second at each look, and ids count up.
#[derive(Clone, Default)]
pub struct World {
    pub calls: Calls,
    pub registry: Option<MemoryRegistry>,
    now: Rc<Cell<Timestamp>>,
    builds: Rc<Cell<u64>>,
}

pub struct Runner {
    pub world: World,
    pub memory: Memory,
    /// How far its clock is ahead.
    pub skew: SignedDuration,
    folder: TempDir,
}

impl World {
    pub fn with_registry() -> Self {
        Self { registry: Some(MemoryRegistry::default()), ..Self::default() }
    }

    pub fn memory(&self) -> Memory {
        Memory::new(guest::run, self.calls.clone())
    }

    /// One that erases a build after 30 days.
    pub fn expiring_memory(&self) -> Memory {
        let (mut memory, now) = (self.memory(), self.now.clone());
        memory.retention = Some((SignedDuration::from_hours(30 * 24), Rc::new(move || now.get())));
        memory
    }

    pub fn wait_days(&self, days: i64) {
        self.now.update(|now| now + SignedDuration::from_hours(days * 24));
    }

    pub fn runner(&self, memory: Memory) -> Runner {
        let runner = Runner {
            world: self.clone(),
            memory,
            skew: SignedDuration::ZERO,
            folder: TempDir::new().unwrap(),
        };
        runner.write("tmpl.toml", "project = 'team'");
        runner.write("images/root.toml", "rootfs = 'root.tar'");
        let mut tar = File::create(runner.folder.path().join("checkout/root.tar")).unwrap();
        std::io::copy(&mut tar_with("os-release", ""), &mut tar).unwrap();
        for (name, from) in TEMPLATES.into_iter().zip(["root", "base"]) {
            let jobs = format!("[[step]]\nscript = '{name}.sh'\n[[check]]\nscript = 'check-{name}.sh'");
            runner.write(&format!("templates/{name}.toml"), &format!("from = '{from}'\n{jobs}"));
            runner.set_step(name, &format!("{name}0"));
            runner.set_check(name, 0);
        }
        runner
    }
}

impl Runner {
    pub fn alone() -> Self {
        let world = World::default();
        world.runner(world.memory())
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.folder.path().join("checkout").join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }

    /// Has a template's step write `word` to the log.
    pub fn set_step(&self, template: &str, word: &str) {
        let line = if word == BROKEN { "exit 1".into() } else { format!("echo {word} >> /log") };
        self.write(&format!("{template}.sh"), &line);
    }

    /// Every version refuses the same builds.
    pub fn set_check(&self, template: &str, version: u32) {
        self.write(&format!("check-{template}.sh"), &format!("# {version}\n! grep {BAD} /log"));
    }

    /// For one command.
    pub fn workspace(&self) -> Workspace {
        let World { registry, now, builds, .. } = self.world.clone();
        let (backend, registry) = match registry.map(|it| it.open(&self.memory, BackendKind::Local)) {
            Some((backend, registry)) => (backend, Some(registry)),
            None => (self.memory.open(BackendKind::Local), None),
        };
        let skew = self.skew;
        let clock = Box::new(move || {
            now.update(|now| now + SignedDuration::from_secs(1));
            now.get() + skew
        });
        let build_ids =
            Box::new(move || Ok(format!("{:012x}", builds.replace(builds.get() + 1)).try_into().unwrap()));
        let context = BackendContext {
            project: "team".into(),
            arch: Arch::Amd64,
            home: Home::at(self.folder.path().join("home")),
            ui: Ui::plain(Verbosity::Quiet, |line| println!("{line}")),
            interrupt: Default::default(),
        };
        let parts = WorkspaceParts {
            backend,
            registry,
            image_builder: Box::new(NoDaemon),
            installer: None,
            clock,
            build_ids,
        };
        Workspace::new(Project::find(&self.folder.path().join("checkout")).unwrap(), context, parts)
    }

    pub async fn try_build(&self, options: Options) -> Result<Vec<Outcome>> {
        crate::build(&self.workspace(), &[], options).await.map(|(outcomes, _)| outcomes)
    }

    /// What was done to `base` and to `app`.
    pub async fn build_with(&self, options: Options) -> String {
        let outcomes = self.try_build(options).await.unwrap();
        assert_eq!(self.memory.machines(), 0, "a machine was left running");
        Vec::from_iter(outcomes.iter().map(|it| format!("{:?}", it.action).to_lowercase())).join(" ")
    }

    pub async fn build(&self) -> String {
        self.build_with(Options::default()).await
    }

    /// Of `base` and of `app`.
    pub async fn statuses(&self) -> Vec<Status> {
        self.workspace().plan_and_observe(&[]).await.unwrap().1
    }

    pub async fn states(&self) -> String {
        Vec::from_iter(self.statuses().await.iter().map(|status| status.state.to_string())).join(" ")
    }

    /// The log of the build that has a template's name on this runner's backend.
    pub fn log(&self, template: &str) -> String {
        self.memory.published(template).map_or_else(String::new, |(_, disk)| guest::log(&disk))
    }

    /// How often `work` makes the call `name`.
    pub async fn calls_of<T>(&self, name: &str, work: impl Future<Output = T>) -> (T, usize) {
        let before = self.world.calls.count();
        let done = work.await;
        (done, self.world.calls.names()[before..].iter().filter(|call| **call == name).count())
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.world.calls.violations(), [""; 0]);
        }
    }
}

struct NoDaemon;

#[async_trait(?Send)]
impl ImageBuilder for NoDaemon {
    async fn pin(&self, _: &ImageName, _: &Bases<'_>) -> Result<Option<OciPin>> {
        unreachable!("no image here needs a daemon")
    }

    async fn root(&self, _: &OciPin) -> Result<(Flat, Inherited)> {
        unreachable!("no image here needs a daemon")
    }

    async fn build(
        &self,
        _: BuildRequest<'_>,
        _: &mut dyn for<'a> FnMut(&'a [u8]) -> Result<()>,
    ) -> Result<(Flat, Inherited)> {
        unreachable!("no image here needs a daemon")
    }
}
