//! Why a template is not current. Differences come from the very fields that are hashed, so there is
//! always one to name, and all of them are named.

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use serde::Serialize;
use tmpl_base::target::Size;

use super::{Manifest, Section};
use crate::fetches::{self, FetchKey};
use crate::receipt::BuildId;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Reason {
    NeverBuilt,
    Unpinned {
        image: String,
    },
    Withheld {
        problem: String,
        remedy: String,
    },
    Input {
        change: Change,
        path: String,
    },
    Rendered {
        path: String,
    },
    Package {
        change: Change,
        package: String,
    },
    Fetch {
        change: Change,
        address: String,
    },
    Pin {
        image: String,
        field: String,
        old: Option<String>,
        new: Option<String>,
    },
    /// Any other hashed value of a step or check.
    Value {
        job: String,
        field: String,
        old: Option<String>,
        new: Option<String>,
    },
    /// It was built by a tmpl with other rules.
    Upgrade {
        old: String,
        new: String,
    },
    /// A script that tmpl itself puts in the guest.
    Helper {
        script: String,
    },
    Job {
        change: Change,
        job: String,
    },
    Base {
        old: String,
        new: String,
    },
    ParentChanged {
        parent: String,
        reasons: Vec<Reason>,
    },
    ParentRebuilt {
        parent: String,
    },
    RolledBack {
        build: BuildId,
    },
    ParentRolledBack {
        parent: String,
    },
    Unproved {
        size: Size,
    },
    Unpublished {
        build: BuildId,
    },
    Failed {
        failure: String,
    },
    /// It cannot be planned.
    Broken {
        problem: String,
    },
    /// The commit that it is compared with cannot be planned.
    Incomparable {
        problem: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    Added,
    Removed,
    Changed,
    Moved,
    /// Only its executable bit.
    Mode,
    /// It has become private, is so no longer, or has another private mode.
    Privacy,
}

/// What differs between a build's manifest and today's.
pub fn differences(old: &Manifest, new: &Manifest) -> Vec<Reason> {
    let mut reasons = Vec::new();
    let kinds = [&old.base, &new.base].map(|base| base.fields.contains_key("parent"));
    if old.base.fields != new.base.fields && (old.base.name != new.base.name || kinds[0] != kinds[1]) {
        reasons.push(Reason::Base { old: old.base.name.clone(), new: new.base.name.clone() });
    } else {
        compare("image", &old.base, &new.base, &mut reasons);
    }
    if let (Some((old_seal, old)), Some((new_seal, new))) = (old.steps.split_last(), new.steps.split_last()) {
        compare_lists("step", old, new, &mut reasons);
        compare("", old_seal, new_seal, &mut reasons);
    }
    if let Some(at) = reasons.iter().position(|reason| matches!(reason, Reason::Upgrade { .. })) {
        reasons[..=at].rotate_right(1);
        reasons.retain(|reason| match reason {
            Reason::Value { field, old: Some(old), new: Some(new), .. } => {
                [field, old, new] != ["network", "true", "pinned"]
            }
            other => !matches!(other, Reason::Helper { .. }),
        });
    }
    distinct(reasons)
}

pub fn check_differences(old: &[Section], new: &[Section]) -> Vec<Reason> {
    let mut reasons = Vec::new();
    compare_lists("check", old, new, &mut reasons);
    distinct(reasons)
}

/// Several steps may read one file. Two steps that were added may well have one name.
fn distinct(mut reasons: Vec<Reason>) -> Vec<Reason> {
    let mut seen = HashSet::new();
    reasons.retain(|reason| matches!(reason, Reason::Job { .. }) || seen.insert(format!("{reason:?}")));
    reasons
}

/// Pairs each job with its earlier self: the same fields, else the same name, else the same kind.
fn compare_lists(noun: &str, old: &[Section], new: &[Section], reasons: &mut Vec<Reason>) {
    let mut earlier: Vec<Option<usize>> = vec![None; new.len()];
    let likenesses: [fn(&Section, &Section) -> bool; 3] =
        [|a, b| a.fields == b.fields, |a, b| a.name == b.name, |a, b| kind(a) == kind(b)];
    for alike in likenesses {
        for (index, section) in new.iter().enumerate() {
            if earlier[index].is_none() {
                earlier[index] =
                    (0..old.len()).find(|&i| !earlier.contains(&Some(i)) && alike(&old[i], section));
            }
        }
    }
    let job = |change, section: &Section| Reason::Job { change, job: format!("{noun} `{}`", section.name) };
    let mut furthest = 0;
    for (section, earlier) in new.iter().zip(&earlier) {
        let Some(index) = *earlier else {
            reasons.push(job(Change::Added, section));
            continue;
        };
        if index < furthest {
            reasons.push(job(Change::Moved, section));
        }
        furthest = furthest.max(index);
        compare(noun, &old[index], section, reasons);
    }
    reasons.extend(
        (0..old.len()).filter(|&i| !earlier.contains(&Some(i))).map(|i| job(Change::Removed, &old[i])),
    );
}

fn kind(section: &Section) -> Option<&'static str> {
    let kinds = ["run", "scripts", "copy", "download", "rendered:", "package:"];
    kinds.into_iter().find(|kind| section.fields.keys().any(|field| field.starts_with(kind)))
}

fn compare(noun: &str, before: &Section, after: &Section, reasons: &mut Vec<Reason>) {
    if before.fields == after.fields {
        return;
    }
    let fields: BTreeSet<_> = before.fields.keys().chain(after.fields.keys()).collect();
    for field in fields {
        let (old, new) = (before.fields.get(field).cloned(), after.fields.get(field).cloned());
        let change = match (&old, &new) {
            (old, new) if old == new => continue,
            (None, _) => Change::Added,
            (_, None) => Change::Removed,
            _ if field.starts_with(fetches::FIELD) => Change::Changed,
            (Some(old), Some(new)) if old.rsplit(' ').next() == new.rsplit(' ').next() => {
                if [old, new].iter().any(|it| it.starts_with("private ")) {
                    Change::Privacy
                } else {
                    Change::Mode
                }
            }
            _ => Change::Changed,
        };
        let name = after.name.clone();
        let reason = match field.split_once(':').map(|(class, rest)| (class, rest.to_owned())) {
            Some(("input" | "listed", path)) => Reason::Input { change, path },
            Some(("rendered", path)) => Reason::Rendered { path },
            Some(("package", package)) => Reason::Package { change, package },
            Some(("fetch", key)) => Reason::Fetch {
                change,
                address: FetchKey::try_from(key.clone()).map_or(key, |it| it.shown()),
            },
            Some(("helper", script)) => Reason::Helper { script },
            Some(("pin", field)) => Reason::Pin { image: name, field, old, new },
            None if field == "scheme" => {
                Reason::Upgrade { old: old.unwrap_or_default(), new: new.unwrap_or_default() }
            }
            None if field == "parent" => Reason::ParentChanged { parent: name, reasons: Vec::new() },
            _ => {
                let job =
                    if noun.is_empty() { "the template".to_owned() } else { format!("{noun} `{name}`") };
                Reason::Value { job, field: field.replacen(':', ".", 1), old, new }
            }
        };
        reasons.push(reason);
    }
}

impl Reason {
    pub fn unaccepted(licence: &str) -> Self {
        Self::Withheld {
            problem: format!("the licence `{licence}` has not been accepted"),
            remedy: format!("read it, then pass `--accept {licence}` or add it to `accept` in tmpl.toml"),
        }
    }

    /// Whether an upgrade explains all of these differences. It may hash more values, and it moves a parent.
    pub fn only_upgrade(reasons: &[Self]) -> bool {
        let follows = |reason: &Self| {
            matches!(
                reason,
                Self::Value { old: None, .. } | Self::Pin { old: None, .. } | Self::ParentChanged { .. }
            )
        };
        matches!(reasons, [Self::Upgrade { .. }, rest @ ..] if rest.iter().all(follows))
    }

    /// With the reasons of this many ancestors. The next one is only named.
    pub fn abridged(&self, ancestors: usize) -> Self {
        let Self::ParentChanged { parent, reasons } = self else { return self.clone() };
        let kept = reasons.iter().filter(|_| ancestors > 0).map(|reason| reason.abridged(ancestors - 1));
        Self::ParentChanged { parent: parent.clone(), reasons: kept.collect() }
    }

    /// The wording of this reason and of those under it, each with its depth.
    pub fn outline(&self, depth: usize) -> Vec<(usize, String)> {
        let Self::ParentChanged { parent, reasons } = self else { return vec![(depth, self.to_string())] };
        let own = Self::ParentChanged { parent: parent.clone(), reasons: Vec::new() }.to_string();
        [(depth, own)].into_iter().chain(reasons.iter().flat_map(|it| it.outline(depth + 1))).collect()
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeverBuilt => write!(f, "never built"),
            Self::Unpinned { image } => {
                write!(f, "image `{image}` is not locked yet; `tmpl lock` or a build does that")
            }
            Self::Withheld { problem, remedy } => write!(f, "{problem}; {remedy}"),
            Self::Input { change, path } => write!(f, "{change}: {path}"),
            Self::Rendered { path } => write!(f, "renders differently: {path}"),
            Self::Package { change, package } => write!(f, "{change}: package {package}"),
            Self::Fetch { change, address } => write!(f, "{change} in the lock: {address}"),
            Self::Pin { image, field, old, new } => {
                write!(f, "pin moved: {field} of image `{image}`: {}", Movement(old, new))
            }
            Self::Value { job, field, old, new } => {
                write!(f, "changed: {field} of {job}: {}", Movement(old, new))
            }
            Self::Upgrade { old, new } => {
                write!(f, "an upgrade of tmpl changed what a build holds (fingerprint scheme {old} → {new})")
            }
            Self::Helper { script } => write!(f, "changed: tmpl's own {script}"),
            Self::Job { change, job } => write!(f, "{change}: {job}"),
            Self::Base { old, new } => write!(f, "changed: from: {old} → {new}"),
            Self::ParentChanged { parent, reasons } => {
                write!(f, "parent `{parent}` changed")?;
                reasons
                    .iter()
                    .try_for_each(|reason| write!(f, "\n  {}", reason.to_string().replace('\n', "\n  ")))
            }
            Self::ParentRebuilt { parent } => {
                write!(f, "parent `{parent}` has another build than this stands on")
            }
            Self::RolledBack { build } => write!(
                f,
                "rolled back from build {build}; change the template, or use `build --force` or `promote`"
            ),
            Self::ParentRolledBack { parent } => {
                write!(f, "parent `{parent}` is rolled back; fix that first")
            }
            Self::Unproved { size } => write!(f, "not yet proved at size {size}"),
            Self::Unpublished { build } => write!(f, "build {build} is up to date, but not published"),
            Self::Failed { failure } => f.write_str(failure),
            Self::Broken { problem } => f.write_str(problem),
            Self::Incomparable { problem } => write!(f, "cannot be compared with what it was: {problem}"),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Added => "added",
            Self::Removed => "removed",
            Self::Changed => "changed",
            Self::Moved => "moved",
            Self::Privacy => "mode changed",
            Self::Mode => "executable bit changed",
        })
    }
}

/// "old → new", cut down to the place where long values part.
struct Movement<'a>(&'a Option<String>, &'a Option<String>);

impl fmt::Display for Movement<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [old, new] = [self.0, self.1].map(|value| value.as_deref().unwrap_or_default().chars());
        let shared = old.zip(new).take_while(|(a, b)| a == b).count();
        let skip = if shared > 40 { shared - 16 } else { 0 };
        let [old, new] = [self.0, self.1].map(|value| {
            let Some(value) = value else { return "unset".to_owned() };
            let rest: String = value.chars().skip(skip).collect();
            format!("{}{:?}", if skip > 0 { "…" } else { "" }, console::truncate_str(&rest, 56, "…"))
        });
        write!(f, "{old} → {new}")
    }
}
