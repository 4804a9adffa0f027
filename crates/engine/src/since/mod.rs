//! What a change affects: each template as it is planned today, against its plan at a commit. It needs
//! git and nothing else, and where it cannot tell, it calls a template affected.

mod git;
mod past_project;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::rc::Rc;

use tmpl_base::error::{Context, Result, with_cleanup};
use tmpl_base::target::{Arch, BackendKind, Size};
use tmpl_model::plan::{self, Change, Plan, PlanRequest, Reason, check_differences, differences};
use tmpl_model::project::{Project, Requirement};
use tmpl_trace::tree::Past;

use crate::Options;
use crate::decide::{Decision, Known, decide};
use past_project::Earlier;

pub use git::Checkout;

/// What the user gave, which holds for both sides.
pub struct SinceOptions<'a> {
    pub backend: Option<BackendKind>,
    pub arch: Arch,
    pub size: Option<Size>,
    pub names: &'a [String],
    pub accepted: &'a BTreeSet<String>,
}

pub struct Comparison {
    pub commit: String,
    /// For each plan, how it would stand had the commit been built and published.
    pub standings: Vec<(Decision, Vec<Reason>)>,
    pub removed: Vec<String>,
}

impl SinceOptions<'_> {
    pub fn request<'a>(&self, project: &Project, names: &'a [String]) -> PlanRequest<'a> {
        let backend = self.backend.or(project.settings.backend).unwrap_or(BackendKind::HOST_DEFAULT);
        PlanRequest {
            names,
            backend,
            arch: self.arch,
            size: self.size,
            watched: backend.is_watched(),
            trace_cache: None,
        }
    }

    fn licences_lacking<'a>(&self, project: &Project, plan: &'a Plan) -> Vec<&'a String> {
        let licences = plan.requires.iter().filter_map(|requirement| match requirement {
            Requirement::License(name) => Some(name),
            _ => None,
        });
        licences
            .filter(|name| !self.accepted.contains(*name) && !project.settings.accept.contains(name))
            .collect()
    }
}

/// `plans` has parents first.
pub fn compare(
    project: &Project,
    plans: &[Rc<Plan>],
    revision: &str,
    given: &SinceOptions,
) -> Result<Comparison> {
    let checkout = Checkout::around(&project.folder)?;
    let commit = checkout.commit(revision)?;
    let scratch = tempfile::tempdir().context(|| "cannot make a temporary folder")?;
    let mut past = Past { mirror: scratch.path().join("mirror"), touched: HashSet::new() };
    checkout.rewind(&commit, &mut past)?;
    let earlier = Earlier::load(&project.folder, &checkout.top, past, &scratch.path().join("project"));

    let compared = match earlier {
        Ok(Some(earlier)) => Sides { now: project, then: &earlier, given }.compare(plans),
        Ok(None) => {
            Ok((plans.iter().map(|plan| (Known::default(), vec![added(plan)])).collect(), Vec::new()))
        }
        Err(error) => {
            let reason = Reason::Incomparable { problem: error.to_string() };
            Ok((
                plans.iter().map(|_| (Known::after_publishing(false, false), vec![reason.clone()])).collect(),
                Vec::new(),
            ))
        }
    };
    let (mut standings, removed) =
        with_cleanup(compared, scratch.close().context(|| "cannot remove the temporary folder"))?;
    for (plan, (known, reasons)) in plans.iter().zip(&mut standings) {
        for name in given
            .licences_lacking(project, plan)
            .into_iter()
            .filter(|_| !reasons.is_empty())
            .collect::<Vec<_>>()
        {
            known.is_withheld = true;
            reasons.push(Reason::unaccepted(name));
        }
    }
    let decided = |(known, reasons)| (decide(&known, &Options::default()), reasons);
    Ok(Comparison { commit, standings: standings.into_iter().map(decided).collect(), removed })
}

type Standing = (Known, Vec<Reason>);

struct Sides<'a> {
    now: &'a Project,
    then: &'a Earlier,
    given: &'a SinceOptions<'a>,
}

impl Sides<'_> {
    fn compare(&self, plans: &[Rc<Plan>]) -> Result<(Vec<Standing>, Vec<String>)> {
        let Earlier { project, tree } = self.then;
        let existed = |name: &&String| project.require_declared(name).is_ok();
        let plan = |names: &[String]| plan::plan(project, tree, self.given.request(project, names));
        let names: Vec<_> = self.given.names.iter().filter(existed).cloned().collect();
        // One template that was broken then must not make all the others affected.
        let together = plan(&names).unwrap_or_default();

        let mut rebuilt: BTreeMap<&str, Vec<Reason>> = BTreeMap::new();
        let mut standings = Vec::new();
        for new in plans {
            if !existed(&&new.name) {
                standings.push((Known::default(), vec![added(new)]));
                continue;
            }
            let old = together.iter().find(|old| old.name == new.name).cloned();
            let old = old.map_or_else(
                || plan(std::slice::from_ref(&new.name)).map(|mut line| line.remove(line.len() - 1)),
                Ok,
            );
            let standing = match old {
                Ok(old) => self.judge(&old, new, &rebuilt)?,
                Err(error) => (
                    Known::after_publishing(false, false),
                    vec![Reason::Incomparable { problem: error.to_string() }],
                ),
            };
            if decide(&standing.0, &Options::default()).work.build {
                rebuilt.insert(&new.name, standing.1.clone());
            }
            standings.push(standing);
        }
        let gone = |name: &&String| self.given.names.is_empty() && self.now.require_declared(name).is_err();
        Ok((standings, project.template_names().iter().filter(gone).cloned().collect()))
    }

    fn judge(&self, old: &Plan, new: &Plan, rebuilt: &BTreeMap<&str, Vec<Reason>>) -> Result<Standing> {
        let mut reasons = differences(&old.manifest, &new.manifest);
        if old.base.image.name == new.base.image.name && !(old.base.pinned() && new.base.pinned()) {
            reasons.retain(|reason| !matches!(reason, Reason::Pin { .. }));
            if new.parent.is_none() {
                reasons.splice(..0, self.image_changes(old, new)?);
            }
        }
        // Not left to the fingerprints, which are blind to an image that has no lock.
        if let Some((parent, inner)) = new.parent.as_ref().and_then(|it| rebuilt.get_key_value(&*it.name)) {
            reasons.retain(|reason| !matches!(reason, Reason::ParentChanged { .. }));
            reasons.insert(0, Reason::ParentChanged { parent: parent.to_string(), reasons: inner.clone() });
        }
        if reasons.is_empty() && old.base.image.name != new.base.image.name && !new.base.pinned() {
            reasons.push(Reason::Base { old: old.base.image.name.clone(), new: new.base.image.name.clone() });
        }
        if self.then.project.name != self.now.name {
            let (old, new) = (Some(self.then.project.name.clone()), Some(self.now.name.clone()));
            reasons.push(Reason::Value { job: "tmpl.toml".into(), field: "project".into(), old, new });
        }
        if self.given.licences_lacking(self.now, new).is_empty() {
            let accepted = self.given.licences_lacking(&self.then.project, old).into_iter();
            reasons.extend(
                accepted.map(|name| Reason::Job { change: Change::Added, job: format!("licence `{name}`") }),
            );
        }
        let same_recipe = reasons.is_empty();
        for reason in check_differences(&old.check_sections(), &new.check_sections()) {
            if !reasons.contains(&reason) {
                reasons.push(reason);
            }
        }
        reasons.extend(
            (old.target.size != new.target.size).then_some(Reason::Unproved { size: new.target.size }),
        );
        Ok((Known::after_publishing(same_recipe, reasons.is_empty()), reasons))
    }

    /// With no pin on one side or both, the image's own file is all that can be compared.
    fn image_changes(&self, old: &Plan, new: &Plan) -> Result<Vec<Reason>> {
        let file = format!("images/{}.toml", new.base.image.name);
        let read = |project: &Project| -> Result<toml::Table> {
            let bytes =
                std::fs::read(project.folder.join(&file)).context(|| format!("cannot read {file}"))?;
            let mut table = past_project::table(&bytes, &file)?;
            table.remove("description");
            Ok(table)
        };
        let lock = |change| Reason::Input { change, path: new.base.image.lock_file() };
        let lock = match (old.base.pinned(), new.base.pinned()) {
            (false, true) => Some(lock(Change::Added)),
            (true, false) => Some(Reason::Unpinned { image: new.base.image.name.clone() }),
            _ => None,
        };
        let edited = read(&self.then.project)? != read(self.now)?;
        Ok(edited
            .then_some(Reason::Input { change: Change::Changed, path: file })
            .into_iter()
            .chain(lock)
            .collect())
    }
}

fn added(plan: &Plan) -> Reason {
    Reason::Job { change: Change::Added, job: format!("template `{}`", plan.name) }
}
