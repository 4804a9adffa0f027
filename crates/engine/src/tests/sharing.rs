//! Runners that share builds through a registry.

use tmpl_backend::testing::memory::Fault;

use super::guest;
use super::runner::{BAD, Runner, World};
use crate::{Options, pull, push, rollback};

/// The first has built everything.
async fn two_runners() -> [Runner; 2] {
    let world = World::with_registry();
    let runners = [(); 2].map(|()| world.runner(world.memory()));
    assert_eq!(runners[0].build().await, "built built");
    runners
}

fn shared_log(runner: &Runner, template: &str) -> String {
    guest::log(&runner.world.registry.as_ref().unwrap().published(template).unwrap().1)
}

#[tokio::test]
async fn a_second_runner_adopts_and_starts_no_machine() {
    let [_, second] = two_runners().await;
    let no_pull = Options { no_pull: true, ..Options::default() };
    assert_eq!(
        second.calls_of("registry pull", second.build_with(no_pull)).await,
        ("current current".into(), 0)
    );
    assert_eq!(second.calls_of("start", second.build()).await, ("adopted adopted".into(), 0));
    assert_eq!(second.log("app"), "base0 app0");
}

#[tokio::test]
async fn a_proposals_build_is_published_by_another_runner_without_a_rebuild() {
    let [first, second] = two_runners().await;
    [&first, &second].into_iter().for_each(|runner| runner.set_step("app", "app1"));
    first.build_with(Options { no_publish: true, ..Options::default() }).await;
    assert_eq!(shared_log(&first, "app"), "base0 app0");
    assert_eq!(second.calls_of("start", second.build()).await.1, 0);
    assert_eq!(shared_log(&first, "app"), "base0 app1");
}

#[tokio::test]
async fn one_runners_rollback_holds_for_all() {
    let [first, second] = two_runners().await;
    first.set_step("app", "app1");
    first.build().await;
    rollback(&second.workspace(), "app").await.unwrap();
    assert_eq!(first.build().await, "current held");
    pull(&first.workspace(), &[]).await.unwrap();
    assert_eq!([shared_log(&first, "app"), first.log("app")], ["base0 app0"; 2]);
}

#[tokio::test]
async fn neither_an_experiment_nor_a_failed_build_reaches_the_registry() {
    let [first, second] = two_runners().await;
    for (word, experiment) in [("app1", true), (BAD, false)] {
        [&first, &second].into_iter().for_each(|runner| runner.set_step("app", word));
        first.build_with(Options { experiment, no_publish: experiment, ..Options::default() }).await;
        assert!(second.statuses().await[1].work.build, "{word}");
    }
}

#[tokio::test]
async fn the_name_stays_here_too_if_the_registry_refuses_it() {
    let [first, _] = two_runners().await;
    first.set_step("app", "app1");
    first.world.calls.inject(|call| (call == "registry publish").then_some(Fault::Refused));
    assert_eq!(first.build().await, "current failed");
    assert_eq!([shared_log(&first, "app"), first.log("app")], ["base0 app0"; 2]);
}

#[tokio::test]
async fn a_push_does_not_undo_a_later_publication() {
    let [first, second] = two_runners().await;
    second.set_step("app", "app1");
    second.build().await;
    let refusal = push(&first.workspace(), &[], false).await.err().unwrap();
    assert!(refusal.to_string().contains("has since published"), "{refusal}");
    assert_eq!(shared_log(&first, "app"), "base0 app1");
}
