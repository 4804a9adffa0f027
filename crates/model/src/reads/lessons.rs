//! The part of a job's reads that its lock needs: what the tracer has missed, or would miss if it were added.

use std::collections::BTreeSet;

use tmpl_base::error::Result;
use tmpl_trace::tree::{Entry, ProjectPath, Tree};

use super::read_set::{Depth, Listing};
use super::{Fact, Facts, ReadSet, View};

/// Up to this many paths are put to the tracer one at a time. More go together, and so one in an `elif` may be
/// recorded although the tracer would notice it.
const MAX_TRACES: usize = 24;
/// Stands for any new file in a folder.
const ANY_FILE: &str = "tmpl-any-file";

/// `known` is what the lock has for this job.
pub fn lessons(reads: &ReadSet, view: &View, known: &Facts) -> Result<Facts> {
    let mut facts = Facts::new();
    if !view.learns() {
        return Ok(facts);
    }
    let (mut absent, mut listed, mut folders) = (BTreeSet::new(), Vec::new(), Vec::new());
    for (path, used) in
        reads.uses.iter().filter(|(_, used)| used.depth > Depth::Touched || used.listing.is_some())
    {
        match (view.entry(path)?, used.listing) {
            (Some(Entry::Folder), Some(listing)) => listed.push((path, listing)),
            (Some(_), _) if view.is_traced(path) => {}
            (Some(Entry::Folder), None) => folders.push(path),
            (Some(_), _) => _ = facts.insert(path.clone(), Fact::of(used.depth.role())),
            (None, _) if is_compiler_cache(path) || !view.could_show(path)? => {}
            (None, _) if view.reach(path)?.1 != Entry::Folder => {}
            (None, _) if view.tree.entry(path)?.is_none() => _ = absent.insert(path.clone()),
            // It is private to this checkout, and another may lack it.
            (None, _) => {
                facts.extend(known.get(path).filter(|&&it| it == Fact::Absent).map(|&it| (path.clone(), it)))
            }
        }
    }

    let learned_in = |folder: &ProjectPath| {
        facts.keys().filter(|path| path.parent().as_ref() == Some(folder)).cloned().collect::<Vec<_>>()
    };
    let probes = listed.iter().map(|(folder, _)| folder.child(ANY_FILE)).collect();
    let noticed = Noticed::among(&probes, view);
    let mut listings = Facts::new();
    for (folder, listing) in listed {
        let learned = learned_in(folder);
        let is_modelled =
            listing == Listing::Modelled && noticed.listed.contains(folder) && learned.is_empty();
        if !is_modelled && !noticed.taken.contains(&folder.child(ANY_FILE)) {
            let imports =
                listing == Listing::Python && learned.iter().all(|path| path.name().ends_with(".py"));
            listings.insert(folder.clone(), if imports { Fact::Imports } else { Fact::Listed });
        }
    }
    facts.extend(listings);

    let noticed = Noticed::among(&absent, view);
    for path in absent.difference(&noticed.taken) {
        // The first name that is missing stands for all below it.
        let (folder, _) = view.reach(path)?;
        let name = path.below(&folder).and_then(|rest| rest.split('/').next()).unwrap_or_default();
        if facts.get(&folder) != Some(&Fact::Listed) {
            facts.insert(folder.child(name), Fact::Absent);
        }
    }

    let present = facts.iter().filter(|(_, fact)| **fact != Fact::Absent);
    let mut implied: BTreeSet<_> = present.flat_map(|(path, _)| path.ancestors()).collect();
    for folder in folders.into_iter().rev() {
        if !implied.contains(folder) {
            implied.extend(folder.ancestors());
            facts.insert(folder.clone(), Fact::Read);
        }
    }
    Ok(facts)
}

/// Compilers look for these beside each source, and give the same result with or without them.
fn is_compiler_cache(path: &ProjectPath) -> bool {
    path.components().any(|name| name == "__pycache__" || name.ends_with(".gch"))
}

/// What the tracer would make of some files that do not exist.
#[derive(Default)]
struct Noticed {
    taken: BTreeSet<ProjectPath>,
    /// Those of the files' folders that it lists.
    listed: BTreeSet<ProjectPath>,
}

impl Noticed {
    fn among(files: &BTreeSet<ProjectPath>, view: &View) -> Self {
        let mut noticed = Self::default();
        let files = Vec::from_iter(files);
        for group in files.chunks(if files.len() <= MAX_TRACES { 1 } else { files.len() }) {
            noticed.add(group, &view.tree.imagining(group.iter().copied()), view);
        }
        noticed
    }

    /// A trace that fails notices nothing, which only makes the lock longer.
    fn add(&mut self, files: &[&ProjectPath], tree: &Tree, view: &View) -> Option<()> {
        let trace = tmpl_trace::trace(tree, view.job.trace.request.as_deref()?).ok()?;
        self.taken.extend(files.iter().copied().filter(|&file| trace.inputs.contains_key(file)).cloned());
        self.listed.extend(files.iter().filter_map(|file| file.parent()).filter(|it| tree.has_listed(it)));
        Some(())
    }
}
