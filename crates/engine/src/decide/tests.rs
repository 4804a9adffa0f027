use super::*;

fn force() -> Options {
    Options { force: true, ..Options::default() }
}

fn with(build: FittingBuild) -> Known {
    Known { is_published: true, fitting: Some(build), ..Known::default() }
}

fn proved() -> FittingBuild {
    FittingBuild { passed: Some(true), ..FittingBuild::default() }
}

fn current() -> Known {
    Known::after_publishing(true, true)
}

fn said(known: Known, options: Options) -> String {
    let Decision { state, hold, work } = decide(&known, &options);
    format!("{state}{}: {}", hold.map_or("", |_| ", held"), work.names().join(" "))
}

#[test]
fn each_state_has_its_work() {
    assert_eq!(said(Known::default(), Options::default()), "missing: build verify publish");
    assert_eq!(
        said(Known { is_unpinned: true, ..Known::default() }, Options::default()),
        "unpinned: lock build verify publish"
    );
    assert_eq!(said(current(), Options::default()), "current: ");
    assert_eq!(said(Known::after_publishing(false, true), Options::default()), "stale: build verify publish");
    assert_eq!(said(Known::after_publishing(true, false), Options::default()), "unverified: verify");
    assert_eq!(said(with(proved()), Options::default()), "stale: publish");
    assert_eq!(
        said(with(FittingBuild { passed: Some(false), ..proved() }), Options::default()),
        "failed: verify publish"
    );
    assert_eq!(
        said(Known { last_run_failed: true, ..Known::default() }, Options::default()),
        "failed: build verify publish"
    );
    assert_eq!(said(Known { is_withheld: true, ..Known::default() }, force()), "withheld: ");
}

#[test]
fn flags_change_the_work_and_never_the_state() {
    assert_eq!(said(current(), force()), "current: build verify publish");
    assert_eq!(said(with(proved()), Options { no_publish: true, ..Options::default() }), "stale: ");
}

#[test]
fn a_rollback_holds_until_a_change_or_force() {
    let rolled_back = with(FittingBuild { is_rolled_back: true, ..proved() });
    assert_eq!(said(rolled_back, Options::default()), "stale, held: ");
    assert_eq!(said(rolled_back, force()), "stale: build verify publish");
    assert_eq!(
        said(rolled_back.after_parent(true, false), Options::default()),
        "stale: build verify publish"
    );
    let upgraded = Known { was_rolled_back_before_upgrade: true, ..Known::after_publishing(false, true) };
    assert_eq!(said(upgraded, Options::default()), "stale, held: ");
}

#[test]
fn no_flag_builds_on_a_parent_that_is_held() {
    let child = Known::after_publishing(false, true).after_parent(false, true);
    assert_eq!(decide(&child, &force()).hold, Some(Hold::ParentRolledBack));
    assert_eq!(said(child, force()), "stale, held: ");
}

#[test]
fn the_build_that_stays_in_use_is_renewed() {
    let expiring = FittingBuild { expires_soon: true, has_name: true, ..proved() };
    assert_eq!(said(with(expiring), Options::default()), "current: renew");
    assert_eq!(said(with(expiring), force()), "current: build verify publish");
    let held = with(FittingBuild { is_rolled_back: true, expires_soon: true, ..proved() });
    assert_eq!(said(held, Options::default()), "stale, held: ");
    assert_eq!(
        said(Known { published_expires_soon: true, ..held }, Options::default()),
        "stale, held: renew"
    );
}
