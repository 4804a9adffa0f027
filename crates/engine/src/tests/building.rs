//! One runner's builds, checks, rollbacks and `gc`.

use std::num::NonZeroUsize;

use jiff::SignedDuration;
use tmpl_backend::testing::conformance;
use tmpl_backend::testing::memory::Fault;
use tmpl_backend::{Checkpoints, SandboxOptions};

use super::runner::{BAD, BROKEN, Runner, World};
use crate::{ForkSource, GcOptions, Launch, LaunchRequest, Options, RunAs, dry_run, gc, promote, rollback};

async fn built() -> Runner {
    let runner = Runner::alone();
    assert_eq!(runner.build().await, "built built");
    runner
}

#[tokio::test]
async fn the_backend_in_memory_keeps_the_traits_contract() {
    for checkpoints in [Checkpoints::EveryStep, Checkpoints::EndOnly] {
        let mut runner = Runner::alone();
        runner.memory.capabilities.checkpoints = checkpoints;
        runner.build().await;
        runner.world.registry = World::with_registry().registry;
        let workspace = runner.workspace();
        conformance::run(&workspace.backend, workspace.registry(), "app").await.unwrap();
    }
}

#[tokio::test]
async fn a_second_build_starts_no_machine() {
    let runner = built().await;
    assert_eq!(runner.log("app"), "base0 app0");
    assert_eq!(runner.calls_of("start", runner.build()).await, ("current current".into(), 0));
}

#[tokio::test]
async fn an_edit_rebuilds_its_template_and_those_on_it() {
    let runner = built().await;
    runner.set_step("app", "app1");
    assert_eq!(runner.states().await, "current stale");
    assert_eq!(runner.build().await, "current built");
    runner.set_step("base", "base1");
    assert_eq!(runner.build().await, "built built");
    assert_eq!(runner.log("app"), "base1 app1");
}

#[tokio::test]
async fn an_edit_that_is_undone_takes_the_old_build_again() {
    let runner = built().await;
    runner.set_step("app", "app1");
    runner.build().await;
    runner.set_step("app", "app0");
    assert_eq!(runner.calls_of("start", runner.build()).await, ("current adopted".into(), 0));
    assert_eq!(runner.log("app"), "base0 app0");
}

#[tokio::test]
async fn a_changed_check_verifies_and_builds_nothing() {
    let runner = built().await;
    runner.set_check("app", 1);
    assert_eq!(runner.states().await, "current unverified");
    assert_eq!(runner.calls_of("save_disk", runner.build()).await, ("current verified".into(), 0));
}

#[tokio::test]
async fn a_failed_step_or_check_leaves_the_names_alone() {
    for word in [BAD, BROKEN] {
        let runner = built().await;
        runner.set_step("base", word);
        assert_eq!(runner.build().await, "failed skipped");
        assert_eq!(runner.states().await, "failed stale");
        assert_eq!([runner.log("base"), runner.log("app")], ["base0", "base0 app0"]);
    }
}

#[tokio::test]
async fn a_fault_of_the_backend_is_not_held_against_the_build() {
    let runner = built().await;
    runner.set_check("app", 1);
    runner.world.calls.inject(|call| (call == "upload").then_some(Fault::Refused));
    assert_eq!(runner.build().await, "current failed");
    assert_eq!(runner.states().await, "current unverified");
}

#[tokio::test]
async fn a_fault_at_any_call_leaves_no_machine_and_the_next_build_finishes() {
    let runner = Runner::alone();
    runner.build().await;
    for (position, fault) in
        (0..runner.world.calls.count()).zip([Fault::Refused, Fault::AnswerLost].into_iter().cycle())
    {
        let (runner, mut calls) = (Runner::alone(), 0..);
        runner.world.calls.inject(move |_| (calls.next() == Some(position)).then_some(fault));
        let outcomes = runner.try_build(Options::default()).await;
        assert!(
            outcomes.is_err() || outcomes.is_ok_and(|all| all.iter().any(|it| !it.errors.is_empty())),
            "call {position}"
        );
        assert_eq!(runner.memory.machines(), 0, "call {position}");
        runner.build().await;
        assert_eq!(
            (runner.states().await, runner.log("app")),
            ("current current".into(), "base0 app0".into())
        );
    }
}

#[tokio::test]
async fn a_rollback_holds_its_template_and_the_child_until_a_promotion() {
    let runner = built().await;
    runner.set_step("base", "base1");
    runner.build().await;
    let moved = rollback(&runner.workspace(), "base").await.unwrap();
    runner.set_step("app", "app1");
    assert_eq!(runner.build().await, "held held");
    assert_eq!(runner.log("base"), "base0");

    let rejected = format!("base@{}", moved.previous.unwrap()).parse().unwrap();
    promote(&runner.workspace(), &rejected).await.unwrap();
    assert_eq!(runner.build().await, "current built");
    assert_eq!(runner.log("app"), "base1 app1");
}

#[tokio::test]
async fn a_dry_run_sees_that_forcing_a_child_does_not_end_its_parents_hold() {
    let runner = built().await;
    runner.set_step("base", "base1");
    runner.build().await;
    rollback(&runner.workspace(), "base").await.unwrap();
    runner.set_step("app", "app1");
    let force = Options { force: true, ..Options::default() };
    let (dry_runs, _) = dry_run(&runner.workspace(), &["app".into()], force).await.unwrap();
    assert!(dry_runs.iter().all(|it| it.work.is_empty()));
}

#[tokio::test]
async fn a_build_that_failed_its_check_cannot_be_promoted() {
    let runner = built().await;
    runner.set_step("app", BAD);
    let failed = runner.try_build(Options::default()).await.unwrap().pop().unwrap().build.unwrap();
    let refusal =
        promote(&runner.workspace(), &format!("app@{failed}").parse().unwrap()).await.err().unwrap();
    assert!(refusal.to_string().contains("has not passed its checks"), "{refusal}");
}

#[tokio::test]
async fn a_clock_that_was_ahead_reorders_nothing() {
    let mut runner = Runner::alone();
    for (word, days_ahead) in [("app1", 400), ("app2", 0), ("app3", -400)] {
        runner.skew = SignedDuration::from_hours(days_ahead * 24);
        runner.set_step("app", word);
        runner.build().await;
    }
    rollback(&runner.workspace(), "app").await.unwrap();
    assert_eq!(runner.log("app"), "base0 app2");
}

#[tokio::test]
async fn a_build_is_renewed_a_week_before_it_expires_even_while_its_successor_fails() {
    let world = World::default();
    let runner = world.runner(world.expiring_memory());
    runner.build().await;
    world.wait_days(22);
    assert_eq!(runner.build().await, "current current");
    world.wait_days(1);
    assert_eq!(runner.build().await, "renewed renewed");

    world.wait_days(29);
    runner.set_step("app", BROKEN);
    assert_eq!(runner.calls_of("renew", runner.build()).await, ("renewed failed".into(), 2));
}

#[tokio::test]
async fn gc_keeps_the_published_builds_and_nothing_loose() {
    let runner = built().await;
    for word in ["app1", BROKEN] {
        runner.set_step("app", word);
        runner.build().await;
    }
    let options = GcOptions { keep: NonZeroUsize::new(1), ..GcOptions::default() };
    let foreseen = gc(&[runner.workspace()], GcOptions { dry_run: true, ..options }).await.unwrap();
    assert_eq!(foreseen.builds, ["app@000000000001"]);
    assert_eq!(gc(&[runner.workspace()], options).await.unwrap().builds, foreseen.builds);
    assert_eq!((runner.memory.loose_snapshots(), runner.log("app")), (0, "base0 app1".into()));
}

#[tokio::test]
async fn a_fork_knows_whether_it_is_stale() {
    let runner = built().await;
    let is_stale = async |source| {
        let (sandbox, run_as) = (SandboxOptions::default(), RunAs::default());
        let workspace = runner.workspace();
        let request = LaunchRequest {
            source,
            sandbox,
            network: Default::default(),
            run_as,
            lease: None,
            always_judge: false,
        };
        let mut launch = Launch::prepare(&workspace, request).await.unwrap();
        launch.start().await.unwrap().discard().await.unwrap();
        launch.stale
    };
    let published = || ForkSource::Build("app".parse().unwrap());
    assert_eq!(is_stale(published()).await, Some(false));
    runner.set_step("base", "another-base");
    assert_eq!(is_stale(published()).await, Some(true));
    assert_eq!(is_stale(ForkSource::Checkout("app".into())).await, Some(false));
    assert_eq!(runner.log("app"), "another-base app0");
}
