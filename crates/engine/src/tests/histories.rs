//! A model test. Seeded histories of edits, builds, checks, rollbacks and `gc` run on several runners at once, with
//! faults and kills at any call. Whatever happens, a name never points at an unproved or missing build.
//!
//! `TMPL_TEST_HISTORIES` is the number of seeds, and `TMPL_TEST_SEED` the first.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::task::Poll;

use fastrand::Rng;
use futures_util::future::LocalBoxFuture;
use jiff::SignedDuration;
use tmpl_backend::testing::memory::{Fault, Memory};
use tmpl_backend::{Checkpoints, Query};
use tmpl_base::error::Result;

use super::guest;
use super::runner::{BAD, BROKEN, Runner, TEMPLATES, World};
use crate::{Action, BuildRef, GcOptions, Options, State, check, dry_run, gc, promote, pull, push, rollback};

const RUNNERS: usize = 3;
const ROUNDS: usize = 12;

#[derive(Clone, Copy, Debug)]
enum Command {
    Build(Options),
    Check(&'static str),
    Rollback(&'static str),
    /// Of the builds that the runner sees, the one at this position.
    Promote(&'static str, usize),
    Gc(GcOptions),
    Push,
    Pull,
}

struct History {
    rng: Rng,
    world: World,
    runners: Vec<Runner>,
    /// What each runner's steps write, by template.
    words: Vec<[String; 2]>,
    faults_per_thousand: Rc<Cell<u32>>,
    /// The templates that have had a name, by runner. It never vanishes again.
    named: Vec<[bool; 2]>,
}

#[tokio::test]
async fn on_a_daemon_that_runners_share() {
    for seed in seeds() {
        let world = World::default();
        let mut memory = world.memory();
        memory.capabilities.is_shared = true;
        History::new(seed, world, |_| memory.clone()).play().await;
    }
}

#[tokio::test]
async fn on_a_service_that_keeps_no_layers_and_erases_old_builds() {
    for seed in seeds() {
        let world = World::default();
        let mut memory = world.expiring_memory();
        (memory.capabilities.is_shared, memory.capabilities.checkpoints) = (true, Checkpoints::EndOnly);
        History::new(seed, world, |_| memory.clone()).play().await;
    }
}

#[tokio::test]
async fn through_a_registry() {
    for seed in seeds() {
        History::new(seed, World::with_registry(), World::memory).play().await;
    }
}

fn seeds() -> std::ops::Range<u64> {
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let first = number("TMPL_TEST_SEED", 0);
    first..first + number("TMPL_TEST_HISTORIES", 4)
}

impl History {
    fn new(seed: u64, world: World, memory: impl Fn(&World) -> Memory) -> Self {
        println!("TMPL_TEST_SEED={seed}");
        let (mut rng, faults_per_thousand) = (Rng::with_seed(seed), Rc::new(Cell::new(0)));
        let (mut faults, rate) = (rng.fork(), faults_per_thousand.clone());
        world.calls.inject(move |_| {
            (faults.u32(..1000) < rate.get())
                .then(|| if faults.bool() { Fault::Refused } else { Fault::AnswerLost })
        });
        let mut runners = Vec::from_iter((0..RUNNERS).map(|_| world.runner(memory(&world))));
        runners[0].skew = SignedDuration::from_hours(rng.i64(-2..=2));
        let words = vec![TEMPLATES.map(|name| format!("{name}0")); RUNNERS];
        Self { rng, world, runners, words, faults_per_thousand, named: vec![[false; 2]; RUNNERS] }
    }

    async fn play(mut self) {
        for _ in 0..ROUNDS {
            self.world.wait_days(self.rng.i64(0..10));
            self.faults_per_thousand.set(self.rng.choice([0, 0, 10, 50]).unwrap());
            let commands = Vec::from_iter((0..RUNNERS).map(|runner| {
                self.edit(runner);
                self.command()
            }));
            println!("{:?}: {commands:?}", self.words);
            self.run_together(commands).await;
            self.faults_per_thousand.set(0);
            if self.rng.u8(..3) == 0 {
                let runner = self.rng.usize(..RUNNERS);
                self.a_build_does_what_its_dry_run_said(runner).await;
            }
        }
        self.one_good_build_repairs_everything().await;
    }

    fn edit(&mut self, runner: usize) {
        let (index, version) = (self.rng.usize(..2), self.rng.u32(..3));
        let word = match self.rng.u8(..16) {
            0 => BAD.into(),
            1 => BROKEN.into(),
            2 => return self.runners[runner].set_check(TEMPLATES[index], version),
            3..10 => format!("{}{version}", TEMPLATES[index]),
            _ => return,
        };
        self.runners[runner].set_step(TEMPLATES[index], &word);
        self.words[runner][index] = word;
    }

    fn command(&mut self) -> Command {
        let rng = &mut self.rng;
        let template = rng.choice(TEMPLATES).unwrap();
        match rng.u8(..16) {
            0 => Command::Check(template),
            1 | 2 => Command::Rollback(template),
            3 => Command::Promote(template, rng.usize(..4)),
            4 | 5 => Command::Gc(GcOptions {
                keep: NonZeroUsize::new(rng.usize(..3)),
                max_size: rng.bool().then_some(0),
                dry_run: false,
            }),
            6 if self.world.registry.is_some() => rng.choice([Command::Push, Command::Pull]).unwrap(),
            _ => {
                let [force, no_publish, no_pull] = [(); 3].map(|()| rng.u8(..6) == 0);
                Command::Build(Options { force, no_publish, no_pull, ..Options::default() })
            }
        }
    }

    /// Lets one runner at a time go on to its next call, or kills it there.
    async fn run_together(&mut self, commands: Vec<Command>) {
        let Self { rng, world, runners, words, named, .. } = self;
        let start =
            |((runner, words), command)| Box::pin(perform(runner, words, command)) as LocalBoxFuture<_>;
        let mut running = Vec::from_iter(runners.iter().zip(&*words).zip(commands).map(start));
        let mut next = 0;
        while !running.is_empty() {
            // Mostly the same one, or none would ever get far ahead.
            if next >= running.len() || rng.u8(..4) == 0 {
                next = rng.usize(..running.len());
            }
            let calls = world.calls.count();
            let step = std::future::poll_fn(|context| match running[next].as_mut().poll(context) {
                Poll::Pending if world.calls.count() == calls => Poll::Pending,
                polled => Poll::Ready(polled.is_ready()),
            });
            if step.await || rng.u32(..300) == 0 {
                drop(running.remove(next));
            }
            assert_names_are_sound(world, runners, named);
        }
    }

    async fn a_build_does_what_its_dry_run_said(&self, runner: usize) {
        let runner = &self.runners[runner];
        let (dry_runs, _) = dry_run(&runner.workspace(), &[], Options::default()).await.unwrap();
        for (said, did) in dry_runs.iter().zip(runner.try_build(Options::default()).await.unwrap()) {
            let work = said.work;
            let agrees = match did.action {
                Action::Built => work.build,
                Action::Verified => work.verify && !work.build,
                Action::Renewed => work.renew && !work.build,
                Action::Adopted => !work.build && !work.verify,
                Action::Current => work.is_empty(),
                Action::Held => !work.build && !work.verify && !work.publish,
                Action::Failed | Action::Skipped => work.build || work.verify,
                Action::Withheld => false,
            };
            assert!(agrees, "{} was {:?}, after a dry run that said {work:?}", did.name, did.action);
        }
    }

    async fn one_good_build_repairs_everything(&self) {
        let runner = &self.runners[0];
        TEMPLATES.into_iter().for_each(|name| runner.set_step(name, "final"));
        assert_eq!(runner.build().await, "built built");
        assert_eq!(runner.log("app"), "final final");
        assert!(runner.statuses().await.iter().all(|status| status.state == State::Current));
        gc(&[runner.workspace()], GcOptions::default()).await.unwrap();
        assert_eq!(runner.memory.loose_snapshots(), 0);
    }
}

/// `published` itself panics for a name whose receipt or disk is missing.
fn assert_names_are_sound(world: &World, runners: &[Runner], named: &mut [[bool; 2]]) {
    assert_eq!(world.calls.violations(), [""; 0]);
    for (index, template) in TEMPLATES.into_iter().enumerate() {
        let mut builds =
            Vec::from_iter(world.registry.iter().filter_map(|registry| registry.published(template)));
        for (runner, named) in runners.iter().zip(&mut *named) {
            let build = runner.memory.published(template);
            assert!(build.is_some() || !named[index], "`{template}` has lost its name");
            named[index] = build.is_some();
            builds.extend(build);
        }
        for (receipt, disk) in builds {
            assert!(
                receipt.proofs.iter().any(|proof| proof.passed),
                "{template}@{} is unproved",
                receipt.build
            );
            assert!(!guest::log(&disk).contains(BAD), "{template}@{} fails its check", receipt.build);
        }
    }
}

/// Any command may fail. What a build reports must be what a build from nothing would have made.
async fn perform(runner: &Runner, words: &[String; 2], command: Command) {
    let workspace = runner.workspace();
    let done: Result<()> = async {
        match command {
            Command::Build(options) => {
                let (outcomes, _) = crate::build(&workspace, &[], options).await?;
                for (depth, outcome) in
                    outcomes.iter().enumerate().filter(|(_, it)| it.action != Action::Held)
                {
                    let named = runner
                        .memory
                        .published(&outcome.name)
                        .filter(|(it, _)| Some(&it.build) == outcome.build.as_ref());
                    named.inspect(|(_, disk)| assert_eq!(guest::log(disk), words[..=depth].join(" ")));
                }
            }
            Command::Check(template) => {
                let mut receipt = BuildRef { name: template.into(), build: None }.receipt(&workspace).await?;
                check(&workspace, &*workspace.plan(template)?, &mut receipt, Options::default()).await?;
            }
            Command::Rollback(template) => drop(rollback(&workspace, template).await?),
            Command::Promote(template, position) => {
                let builds = workspace.record(template, Query::build("")).await?.builds;
                let build = builds.get(position).map(|receipt| receipt.build.to_string());
                promote(&workspace, &BuildRef { name: template.into(), build }).await?;
            }
            Command::Gc(options) => drop(gc(std::slice::from_ref(&workspace), options).await?),
            Command::Push => drop(push(&workspace, &[], false).await?),
            Command::Pull => drop(pull(&workspace, &[]).await?),
        }
        Ok(())
    }
    .await;
    println!("  {}", done.map_or_else(|error| error.to_string(), |()| "done".into()));
}
