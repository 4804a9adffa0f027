//! The part of a template's lock that holds its pinned steps' fetches.

use std::collections::{BTreeMap, BTreeSet};

use tmpl_base::error::Result;
use tmpl_base::target::BackendKind;

use super::TemplateLock;
use crate::fetches::{Answer, FetchKey, FetchSlot, Fetches, Moved, effective};
use crate::plan::Plan;
use crate::project::Project;

impl TemplateLock {
    /// What a step is held to, and its fingerprint covers.
    pub fn fetches(&self, FetchSlot { step, scope }: &FetchSlot) -> Fetches {
        let found = self.contents.step.get(step).and_then(|job| effective(&job.fetches, scope));
        found.map(|(_, fetches)| fetches.clone()).unwrap_or_default()
    }

    /// What a step takes over when it asks for something new: the answers that it has on another image or architecture,
    /// and those of steps that are gone, since it may be one of them under a new name.
    pub fn inheritable_fetches(&self, slot: &FetchSlot, pinned_steps: &BTreeSet<String>) -> Fetches {
        let unnumbered = |name: &str| name.split(" #").next().map(str::to_owned);
        let is_akin =
            |name: &String| !pinned_steps.contains(name) || unnumbered(name) == unnumbered(&slot.step);
        let jobs = self.contents.step.iter().filter(|(name, _)| is_akin(name));
        let mut tables: Vec<_> = jobs.flat_map(|(_, job)| &job.fetches).collect();
        tables.sort_by_key(|(scope, _)| **scope == slot.scope);
        tables.into_iter().flat_map(|(_, fetches)| fetches.clone()).collect()
    }

    /// Each step's, on every image and architecture.
    pub fn all_fetches(&self) -> impl Iterator<Item = (&str, &FetchKey, &Answer)> {
        self.contents.step.iter().flat_map(|(step, job)| {
            job.fetches.values().flatten().map(move |(key, answer)| (step.as_str(), key, answer))
        })
    }

    /// Returns whether that has changed the file. Once every step `is_done`, the entries that none can use are dropped.
    pub fn record_fetches(
        self,
        project: &Project,
        plan: &Plan,
        recorded: BTreeMap<FetchSlot, Fetches>,
        is_done: bool,
    ) -> Result<bool> {
        let mut contents = self.contents.clone();
        for (FetchSlot { step, scope }, fetches) in recorded {
            let scopes = &mut contents.step.entry(step).or_default().fetches;
            scopes.remove(&scope);
            if effective(scopes, &scope).map_or(!fetches.is_empty(), |(_, borrowed)| *borrowed != fetches) {
                scopes.insert(scope, fetches);
            }
        }
        let images = BackendKind::ALL.map(|backend| project.lineage(&plan.name, backend).ok());
        let images: Vec<_> = images.iter().flatten().map(|(image, _)| image.name.as_str()).collect();
        for (name, job) in contents.step.iter_mut().filter(|_| is_done) {
            let mut slots = plan.steps.iter().filter_map(|step| step.fetch_slot.as_ref());
            let used =
                slots.find(|slot| slot.step == *name).and_then(|slot| effective(&job.fetches, &slot.scope));
            let used = used.map(|(scope, _)| scope.clone());
            job.fetches.retain(|scope, _| {
                plan.pinned_steps.contains(name)
                    && (images.contains(&scope.image()) || used.as_ref() == Some(scope))
            });
        }
        for job in contents.step.values_mut().filter(|job| job.fetches.values().all(Fetches::is_empty)) {
            job.fetches.clear();
        }
        contents.step.retain(|_, job| !job.is_empty());
        self.replace(project, contents)
    }

    pub fn moved_since(&self, old: &Self) -> Vec<Moved> {
        let [old, new] = [old, self].map(|lock| {
            let mut answers = BTreeMap::<_, Vec<_>>::new();
            lock.all_fetches().for_each(|(step, key, it)| answers.entry((step, key)).or_default().push(it));
            answers
        });
        let requests: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        let moved = requests.into_iter().filter_map(|request @ &(step, key)| {
            let [before, after] = [&old, &new].map(|lock| lock.get(request).map_or(&[][..], Vec::as_slice));
            let only_in = |these: &[&Answer], those: &[&Answer]| {
                these.iter().find(|answer| !those.contains(answer)).map(|answer| answer.sha256)
            };
            let (old, new) = (only_in(before, after), only_in(after, before));
            old.or(new).map(|_| Moved { step: step.to_owned(), address: key.clone(), old, new })
        });
        moved.collect()
    }
}
