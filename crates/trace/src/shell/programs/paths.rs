//! Programs that compute paths and names. They read nothing, and from known values their output is known.

use super::Options;
use super::text::expr_match;
use crate::partial_text::{
    DEEP, GAPS, HOLE, UNKNOWN, altered, basename, below, dirname, gap_for, has_gap, joined, tidy,
};
use crate::shell::Tracer;
use crate::shell::access::Extent;
use crate::shell::fields::{self, Count, Field};
use crate::shell::flow::Flow;
use crate::shell::truth::Truth;
use crate::shell::value::Value;
use crate::shell::word_to_files::Intent;
use crate::tree::{Entry, ProjectPath, Role};

const MAX_SEQUENCE: i64 = 10_000;

impl Tracer<'_> {
    pub fn print_line(&mut self, text: &Value, count: Count) {
        self.print(&text.concat(&"\n".into()).several_if(count != Count::One));
    }

    pub(super) fn path_part(&mut self, name: &str, arguments: &[Field]) -> Flow {
        let mut options = Options::parse(arguments, "s suffix");
        let has_suffix =
            name == "basename" && !options.has("a s multiple suffix") && options.operands.len() == 2;
        let suffix = if has_suffix { options.operands.pop() } else { options.value("s suffix").cloned() };
        let suffix = suffix.map_or("".into(), |suffix| suffix.value);
        for operand in &options.operands {
            let paths = operand.value.map(altered);
            let part = paths.flat_map(|path| match (name, basename(path)) {
                ("dirname", _) if path.starts_with(GAPS) && !path.contains('/') => {
                    vec![gap_for(path).to_string()]
                }
                ("dirname", last) if last.contains(DEEP) => {
                    vec![dirname(path).into(), joined(dirname(path), &DEEP.to_string())]
                }
                ("dirname", _) => vec![dirname(path).to_owned()],
                (_, last) => {
                    let stem =
                        |suffix| last.strip_suffix(suffix).filter(|stem| !stem.is_empty()).unwrap_or(last);
                    suffix
                        .texts()
                        .map(|suffix| {
                            if has_gap(suffix) { UNKNOWN.into() } else { stem(suffix).replace(DEEP, UNKNOWN) }
                        })
                        .collect()
                }
            });
            self.print_line(&part, operand.count);
        }
        self.outcome(!options.operands.is_empty())
    }

    /// `path` with its links resolved. The links on the way are needed for that, and so is the folder.
    pub fn real_path(&mut self, path: &Value) -> Value {
        let mut real = Vec::new();
        for text in path.texts() {
            for absolute in if text.starts_with(GAPS) { vec![text.into()] } else { self.absolute(text) } {
                self.add_real_paths(&absolute, 4, &mut real);
            }
        }
        Value::any_of(real).several_if(path.is_several())
    }

    fn add_real_paths(&mut self, path: &str, links_left: usize, real: &mut Vec<String>) {
        let plain = tidy(path);
        if let Some(found) = self
            .inside(path)
            .filter(|relative| !has_gap(relative))
            .and_then(|relative| self.collector.look(&relative))
        {
            real.push(tidy(&joined(self.mount, found.path.as_str())));
            let folder = found
                .path
                .parent()
                .filter(|_| found.entry != Some(Entry::Folder))
                .unwrap_or(found.path.clone());
            let entry = self
                .collector
                .probe(folder.as_str())
                .and_then(|folder| folder.entry)
                .filter(|entry| *entry == Entry::Folder);
            return self.collector.take(
                &crate::tree::Resolved { path: folder, entry, ..found },
                Role::Data,
                "resolves",
            );
        }
        let changes: Vec<_> = self.guest.covering(&plain).collect();
        let linked = changes
            .iter()
            .flat_map(|(change, rest)| change.links.iter().map(move |origin| joined(origin, rest)));
        let linked: Vec<String> = linked.take(if links_left > 0 { 4 } else { 0 }).collect();
        let is_own =
            changes.iter().any(|(change, _)| !change.copies.is_empty()) || self.inside(path).is_some();
        // A path of the guest's may be a link to anywhere in the guest.
        real.extend(
            (linked.is_empty() && !is_own && !plain.starts_with(GAPS) && below(self.mount, &plain).is_none())
                .then(|| format!("/usr/{HOLE}")),
        );
        real.extend(linked.is_empty().then_some(plain));
        linked.iter().for_each(|origin| self.add_real_paths(origin, links_left - 1, real));
    }

    pub(super) fn resolve_path(&mut self, name: &str, arguments: &[Field]) -> Flow {
        let options = Options::parse(arguments, "relative-to relative-base");
        for operand in &options.operands {
            let resolved = match name {
                "readlink"
                    if !options.has("f e m canonicalize canonicalize-existing canonicalize-missing") =>
                {
                    self.link_text(&operand.value)
                }
                _ if options.has("s strip no-symlinks") => {
                    operand.value.flat_map(|text| self.absolute(text)).map(tidy)
                }
                _ => self.real_path(&operand.value),
            };
            if options.has("e canonicalize-existing") {
                self.read_if_there(&operand.value, Intent::Path, Extent::Presence, "resolves");
            }
            let resolved = match options.value("relative-to relative-base") {
                Some(base) => {
                    let base = self.real_path(&base.value);
                    resolved.map(|path| base.known().and_then(|base| below(path, base)).unwrap_or(UNKNOWN))
                }
                None => resolved,
            };
            self.print_line(&resolved, operand.count);
        }
        self.opaque_status()
    }

    /// What plain `readlink` prints.
    fn link_text(&mut self, path: &Value) -> Value {
        let lookup = self.read_if_there(path, Intent::Operand, Extent::Presence, "reads the link");
        let paths: Vec<String> = path.texts().flat_map(|text| self.absolute(text)).collect();
        let text = |path: &String| match self
            .inside(path)
            .filter(|_| !lookup.elsewhere)
            .and_then(|inside| ProjectPath::new(&inside))
        {
            Some(path) if let Ok(Some(Entry::Link { target })) = self.collector.tree.entry(&path) => {
                vec![target]
            }
            Some(_) => vec![String::new()],
            None => self
                .guest
                .at(&tidy(path))
                .map(|change| change.links.clone())
                .filter(|links| !links.is_empty())
                .unwrap_or_else(|| vec![UNKNOWN.into()]),
        };
        Value::any_of(paths.iter().flat_map(text))
    }

    pub(super) fn mktemp(&mut self, arguments: &[Field]) -> Flow {
        let options = Options::parse(arguments, "p suffix");
        let template = options
            .operands
            .first()
            .filter(|_| !options.has("t p tmpdir"))
            .map(|template| template.value.map(dirname));
        let folder = options
            .value("p tmpdir")
            .map(|folder| folder.value.clone())
            .or(template)
            .unwrap_or_else(|| "/tmp".into());
        // The line keeps one temporary file apart from another.
        let path = folder.concat(&format!("/tmp.{}.{HOLE}", self.collector.site.line).into());
        self.create(&path);
        self.print_line(&path, Count::One);
        self.opaque_status()
    }

    pub(super) fn ls(&mut self, arguments: &[Field]) -> Flow {
        let mut options = Options::parse(arguments, "I w T ignore");
        if options.operands.is_empty() {
            options.operands.push(Field::new("."));
        }
        let names_only = options.given.iter().all(|(name, _)| "1aAdtrvS".contains(name.as_str()));
        let ordered = names_only && !options.has("t r v S a") && options.operands.len() == 1;
        for operand in &options.operands {
            let lookup = self.read_if_there(&operand.value, Intent::Operand, Extent::Presence, "lists");
            let count = if (ordered || options.has("d") && names_only && !options.has("t r v S"))
                && operand.count == Count::One
            {
                Count::One
            } else {
                Count::Many
            };
            if lookup.elsewhere || !lookup.missing.is_empty() {
                let names = if options.has("d") {
                    operand.value.clone()
                } else {
                    operand.value.union(&Value::unknown())
                };
                self.print_line(&names, Count::Many);
            }
            for target in lookup.targets.iter().filter(|_| self.state.output.is_some()).collect::<Vec<_>>() {
                if target.found.entry != Some(Entry::Folder) || options.has("d") {
                    self.print_line(
                        &target.spelt.as_str().into(),
                        if names_only && lookup.targets.len() == 1 && !options.has("t r v S") {
                            operand.count
                        } else {
                            Count::Many
                        },
                    );
                    continue;
                }
                if options.has("R recursive") {
                    self.take_target(target, Extent::Contents, "lists");
                }
                let names = self.children(target, options.has("a A")).into_iter().map(|(name, found)| {
                    self.collector.take(&found, Role::Data, "lists");
                    name + "\n"
                });
                let names: String = names.collect();
                let exact = count == Count::One
                    && lookup.targets.len() == 1
                    && !self.guest.may_have_made(&joined(self.mount, target.found.path.as_str()));
                let names = Value::from(names);
                let inexact = || {
                    names
                        .flat_map(|names| names.split_inclusive('\n'))
                        .union(&Value::unknown())
                        .several_if(true)
                };
                self.print(&if exact { names.clone() } else { inexact() });
            }
        }
        self.opaque_status()
    }

    pub(super) fn seq(&mut self, arguments: &[Field]) -> Flow {
        let padded = arguments.first().is_some_and(|first| first.text() == "-w");
        let numbers: Option<Vec<i32>> =
            arguments[usize::from(padded)..].iter().map(|number| number.known()?.parse().ok()).collect();
        let (first, step, last) = match numbers.as_deref() {
            Some(&[last]) => (1, 1, i64::from(last)),
            Some(&[first, last]) => (first.into(), 1, last.into()),
            Some(&[first, step, last]) if step != 0 => (first.into(), step.into(), last.into()),
            _ => return self.opaque(),
        };
        let turns = if (last - first) * i64::signum(step) < 0 { 0 } else { (last - first) / step + 1 };
        if turns > MAX_SEQUENCE {
            return self.opaque();
        }
        let width = arguments
            .iter()
            .filter(|_| padded)
            .skip(1)
            .map(|number| number.text().len())
            .max()
            .unwrap_or(0)
            .min(32);
        self.spend(turns as usize / 8);
        self.print(
            &(0..turns).map(|turn| format!("{:0width$}\n", first + turn * step)).collect::<String>().into(),
        );
        self.outcome(true)
    }

    pub(super) fn expr(&mut self, arguments: &[Field]) -> Flow {
        let is_sum = |word: &Field| {
            word.known().is_some_and(|text| {
                matches!(text, "+" | "-" | "*" | "/" | "%")
                    || text.parse::<i64>().is_ok_and(|n| n.to_string() == text)
            })
        };
        let text = fields::joined(arguments, " ");
        let number = arguments.iter().all(is_sum).then(|| self.arithmetic(&text)).flatten();
        let words: Option<Vec<&str>> = arguments.iter().map(Field::known).collect();
        let exact = match words.as_deref() {
            Some([text, ":", pattern] | ["match", text, pattern]) => expr_match(text, pattern),
            _ => number.map(|number| number.to_string()),
        };
        let is_text = arguments.iter().any(|word| matches!(word.text(), ":" | "match" | "substr"));
        let printed = match exact {
            Some(exact) => exact.into(),
            None if is_text => self.computed_from(&text),
            None => self.derived_from(&text),
        };
        self.print_line(&printed, Count::One);
        self.opaque_status()
    }

    pub(super) fn printenv(&mut self, arguments: &[Field]) -> Flow {
        let Some(name) = arguments.first().and_then(Field::known) else { return self.print_environment() };
        let exported = self.state.variable(name).map_or(Truth::Maybe, |variable| variable.exported);
        let value = self.element(name, None).or_empty();
        self.print_line(&if exported == Truth::Yes { value } else { value.union(&"".into()) }, Count::One);
        self.opaque_status()
    }
}
