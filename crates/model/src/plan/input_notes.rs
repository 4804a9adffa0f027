//! What a user would not expect of a template's inputs: files that are left out, kept private or taken from git.

use std::collections::BTreeSet;

use tmpl_base::error::Place;
use tmpl_trace::Warning;
use tmpl_trace::tree::{ProjectPath, Tree};

use super::{InputSet, Plan, Work};

const MAX_NOTES: usize = 20;

impl Plan {
    /// For this template's own steps and its checks.
    pub fn notes(&self) -> Vec<String> {
        let jobs = || self.steps.iter().chain(&self.checks);
        let omitted = jobs().flat_map(|job| &job.trace.left_out).map(|(path, omission)| omission.note(path));
        let placed = jobs().filter(|job| matches!(job.work, Work::Copy { .. })).map(|job| &job.input_set);
        let private =
            placed.chain(self.parent.is_none().then_some(&self.base.input_set)).flat_map(|input_set| {
                let is_inside =
                    |path: &ProjectPath| path.parent().is_some_and(|it| input_set.private.contains_key(&it));
                let topmost = input_set.private.keys().filter(move |path| !is_inside(path));
                topmost.map(|path| {
                    format!("kept private, since it is untracked and only its owner may read it: {path}")
                })
            });
        let mut notes = Vec::from_iter(omitted.chain(private).collect::<BTreeSet<_>>());
        if notes.len() > MAX_NOTES {
            let more = notes.split_off(MAX_NOTES - 1).len();
            notes.push(format!("and {more} more; `tmpl inputs {}` names all that is left out", self.name));
        }
        notes
    }
}

/// A warning for each of the shipment's files whose edit does not count.
pub(super) fn overlooked_edits(tree: &Tree, input_set: &InputSet, place: &Place) -> Vec<Warning> {
    let files = tree.overlooked_edits().into_iter().filter(|file| input_set.items.contains_key(file));
    let warning = |file| {
        Warning {
        place: place.clone(),
        message: format!("`{file}` is taken as git has it, since git was told to overlook its edits"),
        hint: "to build the edit, run `git update-index` on it with `--no-assume-unchanged` or `--no-skip-worktree`".into(),
    }
    };
    files.map(warning).collect()
}
