//! The one decision: how a template stands, and what `build` does about it. `build`, `--dry-run`, `status`, `--since`
//! and a fork's warning all ask here. Nothing in this module reads a file, a clock or a backend.

use std::fmt;

use serde::Serialize;
use tmpl_model::receipt::{BuildHistory, Receipt};

use crate::Options;
use crate::recipe::Recipe;

/// The facts that the decision follows from. The default is a template that was never built.
#[derive(Clone, Copy, Debug, Default)]
pub struct Known {
    /// Something keeps it from being built here, such as a licence.
    pub is_withheld: bool,
    /// Its image lacks a lock.
    pub is_unpinned: bool,
    /// Some build has the name.
    pub is_published: bool,
    pub published_expires_soon: bool,
    /// The best build of today's recipe, on the build that its parent has now.
    pub fitting: Option<FittingBuild>,
    /// A step failed when this machine last ran today's recipe.
    pub last_run_failed: bool,
    /// An upgrade has moved the fingerprint of a recipe that was rolled back from.
    pub was_rolled_back_before_upgrade: bool,
    pub parent_is_held: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct FittingBuild {
    pub has_name: bool,
    /// Whether today's checks passed at today's size, if they ran.
    pub passed: Option<bool>,
    pub is_rolled_back: bool,
    pub expires_soon: bool,
}

impl Known {
    /// What a template's builds say. Also returns the build that fits.
    pub(crate) fn of<'a>(
        recipe: &Recipe,
        record: &'a BuildHistory,
        may_serve: impl Fn(&Receipt) -> bool,
        expires_soon: impl Fn(&Receipt) -> bool,
    ) -> (Self, Option<&'a Receipt>) {
        let passed =
            |receipt: &Receipt| receipt.proof(&recipe.checks_key, recipe.size).map(|proof| proof.passed);
        let fits = |receipt: &&Receipt| recipe.pinned && recipe.describes(receipt) && may_serve(receipt);
        // The published one, else the newest that is proved, else the newest. One that was rolled back from comes last.
        let others = record.builds.iter().filter(fits);
        let best = others.min_by_key(|receipt| (receipt.rejected, passed(receipt) != Some(true)));
        let best = record.published().filter(fits).or(best);
        let known = Self {
            is_unpinned: !recipe.pinned,
            is_published: record.published().is_some(),
            published_expires_soon: record.published().is_some_and(&expires_soon),
            fitting: best.map(|receipt| FittingBuild {
                has_name: record.published.as_ref() == Some(&receipt.build),
                passed: passed(receipt),
                is_rolled_back: receipt.rejected,
                expires_soon: expires_soon(receipt),
            }),
            ..Self::default()
        };
        (known, best)
    }

    /// Had an earlier recipe and its checks been built, proved and published.
    pub fn after_publishing(same_recipe: bool, same_checks: bool) -> Self {
        let build =
            FittingBuild { has_name: true, passed: same_checks.then_some(true), ..Default::default() };
        Self { is_published: true, fitting: same_recipe.then_some(build), ..Self::default() }
    }

    /// Once its parent has been seen to. No build stands on one that has just been made.
    pub(crate) fn after_parent(self, is_rebuilt: bool, parent_is_held: bool) -> Self {
        Self { fitting: self.fitting.filter(|_| !is_rebuilt), parent_is_held, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    pub state: State,
    /// Why `build` leaves it as it is, though it is not current.
    pub hold: Option<Hold>,
    pub work: Work,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Current,
    Stale,
    Missing,
    Unverified,
    Failed,
    Withheld,
    Unpinned,
    /// It cannot be planned.
    Broken,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// It would be a build that somebody rolled back from. A change or `--force` ends that.
    RolledBack,
    ParentRolledBack,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    pub lock: bool,
    pub build: bool,
    /// Puts off the expiry of the build that is to stay in use: the published one under a hold, else the one that fits.
    pub renew: bool,
    pub verify: bool,
    pub publish: bool,
}

impl Work {
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    /// In the order in which it is done.
    pub fn names(self) -> Vec<&'static str> {
        let Self { lock, build, renew, verify, publish } = self;
        let all =
            [("lock", lock), ("build", build), ("renew", renew), ("verify", verify), ("publish", publish)];
        all.into_iter().filter_map(|(name, is_due)| is_due.then_some(name)).collect()
    }
}

pub fn decide(known: &Known, options: &Options) -> Decision {
    let state = state_of(known);
    let hold = hold_on(known, state).filter(|_| !options.force || known.parent_is_held);
    let kept = known.fitting.filter(|_| !options.force);
    let work = match (state, hold) {
        (State::Withheld, _) => Work::default(),
        (_, Some(_)) => Work { renew: known.published_expires_soon && !options.force, ..Work::default() },
        (_, None) => Work {
            lock: known.is_unpinned,
            build: kept.is_none(),
            renew: kept.is_some_and(|build| build.expires_soon),
            verify: kept.is_none_or(|build| build.passed != Some(true)),
            publish: kept.is_none_or(|build| !build.has_name) && !options.no_publish,
        },
    };
    Decision { state, hold, work }
}

fn state_of(known: &Known) -> State {
    match known.fitting {
        _ if known.is_withheld => State::Withheld,
        _ if known.is_unpinned => State::Unpinned,
        None if known.last_run_failed => State::Failed,
        Some(FittingBuild { passed: Some(false), .. }) => State::Failed,
        Some(FittingBuild { passed: None, .. }) => State::Unverified,
        Some(FittingBuild { has_name: true, .. }) => State::Current,
        _ if known.is_published => State::Stale,
        _ => State::Missing,
    }
}

fn hold_on(known: &Known, state: State) -> Option<Hold> {
    let is_rolled_back =
        known.fitting.map_or(known.was_rolled_back_before_upgrade, |build| build.is_rolled_back);
    match state {
        State::Withheld | State::Current => None,
        _ if is_rolled_back => Some(Hold::RolledBack),
        _ => known.parent_is_held.then_some(Hold::ParentRolledBack),
    }
}

#[cfg(test)]
mod tests;
