//! Words a trace for people: why a file is an input or is not, and all the inputs as a tree or a diagram.
//! Each function takes the traces of a template's steps, with a label for each.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::{Chain, Hop, Input, Trace, Widened, on_own_stack, start};
use crate::error::Result;
use crate::tree::{Entry, ProjectPath, Tree};

/// Whether `path` is an input, and the explanation, whose lines each end in a newline.
pub fn why(tree: &Tree, steps: &[(impl AsRef<str>, &Trace)], path: &ProjectPath) -> Result<(bool, String)> {
    let mut out = String::new();
    for (label, trace) in steps {
        let mut below = trace.inputs.iter().filter(|(input, _)| input.below(path).is_some());
        let Some((first, input)) = below.next() else { continue };
        let label = label.as_ref();
        match below.count() {
            _ if first == path => _ = writeln!(out, "{path} is an input of {label}:"),
            0 => _ = writeln!(out, "{path} holds {first}, an input of {label}:"),
            more => _ = writeln!(out, "{path} holds {} inputs of {label}, such as {first}:", more + 1),
        }
        write_chain(&mut out, &input.chain);
        if let Some(Widened { place, pattern, because }) = &input.widened {
            _ = writeln!(out, "  widened to `{pattern}` by {place}: {because}");
        }
    }
    if !out.is_empty() {
        return Ok((true, out));
    }
    for (label, trace) in steps {
        why_not(tree, label.as_ref(), trace, path, &mut out)?;
    }
    if out.is_empty() {
        let missing = tree.entry(path)?.is_none().then(|| tree.missing(path));
        match missing {
            Some(error) => error
                .report()
                .hints
                .iter()
                .fold(writeln!(out, "  it does not exist"), |_, hint| writeln!(out, "  {hint}")),
            None => writeln!(out, "  no step or check names it"),
        }
        .expect("writing to a string cannot fail");
    }
    Ok((false, format!("{path} is not an input:\n{out}")))
}

fn why_not(tree: &Tree, label: &str, trace: &Trace, path: &ProjectPath, out: &mut String) -> Result<()> {
    if trace.left_out.iter().any(|left| path.below(left).is_some()) {
        _ = writeln!(
            out,
            "  {label} reaches it by a glob or a folder, but git ignores it; name it outright or add it to git"
        );
        return Ok(());
    }
    let Some(request) = &trace.request else { return Ok(()) };
    // The second trace drops `exclude`, so whatever more it takes is due to that.
    let unfiltered = super::Request { exclude: Vec::new(), strict: false, ..(**request).clone() };
    let (excluded, ruled_out) = on_own_stack(|| {
        let mut ledger = start::run(tree, &unfiltered, true)?;
        Ok((!request.exclude.is_empty() && ledger.role(path).is_some(), ledger.ruled_out.remove(path)))
    })?;
    if excluded {
        _ = writeln!(out, "  {label} would read it, but the `exclude` at {} drops it", request.origin);
    } else if let Some(ruled_out) = ruled_out {
        let line = line_at(tree, &ruled_out.by).map(|text| format!(" (`{text}`)")).unwrap_or_default();
        _ = writeln!(out, "  in {label}, {}{line} rules out the branch that would read it:", ruled_out.by);
        write_chain(out, &ruled_out.chain);
    }
    Ok(())
}

fn line_at(tree: &Tree, place: &crate::error::Place) -> Option<String> {
    let bytes = tree.read(&ProjectPath::new(&place.file)?).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    Some(text.lines().nth((place.line as usize).checked_sub(1)?)?.trim().chars().take(72).collect())
}

fn write_chain(out: &mut String, chain: &Chain) {
    let hops = chain.hops();
    let width = hops.iter().map(|hop| hop.place.to_string().len()).max().unwrap_or(0);
    for Hop { place, verb, object } in hops {
        _ = writeln!(out, "  {:width$}  {verb} {object}", place.to_string());
    }
}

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
        _ = writeln!(out, "  s{step}([\"{}\"])", inert(label.as_ref()));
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
