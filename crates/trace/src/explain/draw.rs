//! All the inputs as a tree or a diagram.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use crate::tree::{Entry, ProjectPath, Tree};
use crate::{Hop, Input, Trace, Widened};

/// One step's inputs, each under the file whose line names it.
struct Family<'t> {
    children: BTreeMap<Option<&'t str>, Vec<(&'t ProjectPath, &'t Input, &'t Hop)>>,
}

impl<'t> Family<'t> {
    fn of(trace: &'t Trace) -> Self {
        let mut children: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let mut parents = BTreeMap::new();
        for (path, input) in &trace.inputs {
            // A helper function's file names things only on its caller's behalf.
            let hops = input.chain.hops();
            let entered = hops.iter().rposition(|hop| {
                hop.verb != "calls"
                    && hop.object != path.as_str()
                    && trace.inputs.contains_key(hop.object.as_str())
            });
            let Some(&hop) = hops.get(entered.map_or(0, |at| at + 1)).or(hops.last()) else { continue };
            let mut parent = entered.map(|at| hops[at].object.as_str());
            // Files that source each other must still hang from the step.
            if std::iter::successors(parent, |parent| parents.get(parent).copied())
                .any(|above| above == path.as_str())
            {
                parent = None;
            }
            parents.extend(parent.map(|parent| (path.as_str(), parent)));
            children.entry(parent).or_default().push((path, input, hop));
        }
        children
            .values_mut()
            .for_each(|children| children.sort_by_key(|(path, _, hop)| (hop.place.line, *path)));
        Self { children }
    }

    fn draw(
        &self,
        tree: &Tree,
        parent: Option<&str>,
        inherited: Option<&Widened>,
        indent: &str,
        out: &mut String,
    ) {
        let children = self.children.get(&parent).map_or(&[][..], Vec::as_slice);
        for (index, (path, input, hop)) in children.iter().enumerate() {
            let (branch, stem) =
                if index + 1 == children.len() { ("└── ", "    ") } else { ("├── ", "│   ") };
            let slash =
                if tree.entry(path).is_ok_and(|entry| entry == Some(Entry::Folder)) { "/" } else { "" };
            _ = write!(out, "{indent}{branch}{path}{slash}  ({}", hop.place);
            if let Some(Widened { place, pattern, .. }) =
                input.widened.as_ref().filter(|own| Some(*own) != inherited)
            {
                _ = write!(out, ", widened to `{pattern}` by {place}");
            }
            out.push_str(")\n");
            if indent.len() < 1024 {
                self.draw(tree, Some(path.as_str()), input.widened.as_ref(), &format!("{indent}{stem}"), out);
            }
        }
    }
}

/// Each step that has inputs, with those drawn below it.
pub fn tree(tree: &Tree, steps: &[(impl AsRef<str>, &Trace)]) -> String {
    let mut out = String::new();
    for (label, trace) in steps.iter().filter(|(_, trace)| !trace.inputs.is_empty()) {
        _ = writeln!(out, "{}", label.as_ref());
        Family::of(trace).draw(tree, None, None, "", &mut out);
    }
    out
}

/// A Mermaid flowchart. A dotted arrow leads to what was widened.
pub fn mermaid(steps: &[(impl AsRef<str>, &Trace)]) -> String {
    let mut out = String::from("flowchart LR\n");
    let paths: BTreeSet<&str> =
        steps.iter().flat_map(|(_, trace)| trace.inputs.keys().map(ProjectPath::as_str)).collect();
    let ids: BTreeMap<&str, usize> = paths.into_iter().zip(0..).collect();
    ids.iter().for_each(|(path, id)| _ = writeln!(out, "  f{id}[\"{}\"]", inert(path)));
    let mut arrows = BTreeSet::new();
    for ((label, trace), step) in steps.iter().filter(|(_, trace)| !trace.inputs.is_empty()).zip(0..) {
        _ = writeln!(out, "  s{step}([\"{}\"])", inert(&label.as_ref().replace('`', "")));
        for (parent, children) in Family::of(trace).children {
            let from = parent.map_or(format!("s{step}"), |parent| format!("f{}", ids[parent]));
            for (path, input, hop) in children {
                let (arrow, text) = match &input.widened {
                    Some(widened) => ("-.->", format!("widened by {}", widened.place)),
                    None => ("-->", format!("line {}", hop.place.line)),
                };
                let line = format!("  {from} {arrow}|\"{}\"| f{}\n", inert(&text), ids[path.as_str()]);
                if arrows.insert(line.clone()) {
                    out.push_str(&line);
                }
            }
        }
    }
    out
}

/// Text that Mermaid shows as it is.
fn inert(text: &str) -> String {
    let plain = |c: char| c.is_alphanumeric() || " ./:-_,+=@".contains(c);
    text.chars().map(|c| if plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) }).collect()
}
