//! `cd`, `pushd`, `popd` and `pwd`.

use crate::partial_text::{COMPUTED, DEEP, GAPS, UNKNOWN, UNSET, joined, tidy};
use crate::shell::Tracer;
use crate::shell::access::Extent;
use crate::shell::fields::{self, Count, Field};
use crate::shell::flow::Flow;
use crate::shell::programs::Options;
use crate::shell::truth::Truth;
use crate::shell::value::Value;
use crate::shell::word_to_files::Intent;
use crate::tree::Entry;

const PLATFORMS: &str = "linux Linux debian Debian ubuntu Ubuntu alpine arch centos fedora rhel rocky almalinux \
    amzn opensuse x86_64 amd64 aarch64 arm64";

impl Tracer<'_> {
    pub(super) fn cd(&mut self, arguments: &[Field]) -> Flow {
        let options = Options::leading(arguments, "");
        let home = self.value("HOME").map(|home| if home == UNSET { "/home/\0" } else { home });
        let previous = self.value("OLDPWD").or_empty();
        let folder = fields::nth(&options.operands, 0).flat_map(|text| match text {
            UNSET => home.texts().collect(),
            "-" => previous.texts().collect(),
            text => vec![text],
        });
        if options.operands.first().is_some_and(|first| first.text() == "-") {
            self.print(&folder.concat(&"\n".into()));
        }
        let found = folder.flat_map(|name| self.on_cdpath(name));
        if found != folder {
            self.print(&found.concat(&"\n".into()).union(&"".into()));
        }
        self.enter_folder(&found, options.has("P"))
    }

    /// Where `cd` may take `name` to be. Only the project's folders in `CDPATH` are looked at.
    fn on_cdpath(&self, name: &str) -> Vec<String> {
        let is_plain = !name.starts_with(['/', '.']) && !name.is_empty();
        let is_folder = |path: &String| {
            let mut found =
                self.absolute(path).into_iter().filter_map(|path| self.collector.probe(&self.inside(&path)?));
            found.any(|found| found.entry == Some(Entry::Folder))
        };
        let first = |list: &str| {
            let folders = list.split(':').filter(|folder| is_plain && !matches!(*folder, "" | UNSET));
            folders.map(|folder| joined(folder, name)).find(is_folder).unwrap_or_else(|| name.into())
        };
        self.value("CDPATH").texts().map(first).collect()
    }

    /// What the guest says is no folder of the project's, unless it is the guest's own name: `cd "$ID"`.
    fn platform_folders(&self, folder: &str) -> impl Iterator<Item = &'static str> {
        PLATFORMS.split_whitespace().filter(move |name| {
            let path = format!("{folder}/{name}");
            let found = self.collector.probe(path.trim_start_matches('/'));
            found.is_some_and(|found| found.entry == Some(Entry::Folder))
        })
    }

    /// Changes directory. That is taken to succeed, unless the script itself allows for failure.
    pub fn enter_folder(&mut self, folder: &Value, physically: bool) -> Flow {
        let before = self.state.clone();
        let mut paths = Vec::new();
        for text in folder.texts() {
            let vague = text.starts_with(GAPS);
            paths.extend(vague.then(|| text.to_owned()));
            for cwd in before.cwd.texts() {
                match self.inside(cwd) {
                    _ if !vague => paths.push(joined(cwd, text)),
                    Some(inside) if text == UNKNOWN => {
                        paths.extend(self.platform_folders(&inside).map(|name| joined(cwd, name)));
                    }
                    Some(_) if text.starts_with(COMPUTED) && !self.collector.request.watched => {
                        paths.push(joined(cwd, &format!("{DEEP}{}", &text[1..])));
                    }
                    Some(inside) if !inside.is_empty() => paths.push(joined(cwd, text)),
                    _ => {}
                }
            }
        }
        let mut cwd = Value::any_of(paths.iter().map(|path| tidy(path)));
        // The shell takes `..` off the text, but checks that each folder on the way exists.
        let mut lookup = self.read_if_there(
            &Value::any_of(paths).map(|path| if path.starts_with(GAPS) { "" } else { path }),
            Intent::Folder,
            Extent::Presence,
            "enters",
        );
        let physical = Value::any_of(
            lookup.targets.iter().map(|target| tidy(&joined(self.mount, target.found.path.as_str()))),
        );
        if physically && !lookup.elsewhere && !lookup.targets.is_empty() {
            cwd = physical;
        } else if !lookup.targets.is_empty() && cwd != physical {
            lookup = self.read_if_there(
                &cwd.map(|path| if path.starts_with(GAPS) { "" } else { path }),
                Intent::Folder,
                Extent::Presence,
                "enters",
            );
        }
        self.report_missing(&Field::new(folder.clone()), &lookup);
        let sure = !lookup.elsewhere
            && lookup.missing.is_empty()
            && !lookup.targets.is_empty()
            && lookup.targets.iter().all(|target| {
                target.found.entry == Some(Entry::Folder)
                    && !self.is_edited(target)
                    && !self.may_be_removed(target)
            });
        self.set("OLDPWD", before.cwd.clone());
        self.shell().cwd = cwd;
        Flow { ok: Some(self.state.clone()), failed: (self.tested && !sure).then_some(before), code: None }
    }

    pub(super) fn pushd(&mut self, arguments: &[Field]) -> Flow {
        let (mut saved, cwd) = (self.state.folders.to_vec(), self.state.cwd.clone());
        self.spend(saved.len() / 16);
        let folder = match Options::leading(arguments, "").operands.first() {
            // With an unset variable there is no operand, and with no stack `pushd` then stays where it is.
            Some(folder)
                if folder.count != Count::One
                    && self.blamed.iter().any(|(name, _)| self.value(name).may_be_unset()) =>
            {
                folder.value.union(&saved.last().map_or(cwd.clone(), |top| top.value.clone()))
            }
            Some(folder) if !folder.text().starts_with('+') => folder.value.clone(),
            Some(_) => fields::any(&saved).union(&cwd),
            None => saved.pop().map_or(cwd.clone(), |top| top.value),
        };
        saved.push(Field::new(cwd));
        self.print(&"\0\n".into());
        let flow = self.enter_folder(&folder, false);
        Flow { ok: flow.only_ok().changed(|shell| shell.folders = saved.as_slice().into()).ok, ..flow }
    }

    pub(super) fn popd(&mut self) -> Flow {
        let mut saved = self.state.folders.to_vec();
        saved.reverse();
        let top = fields::nth(&saved, 0);
        let done = top.test(|top| (top != UNSET).into());
        let cwd = self.state.cwd.clone();
        let mut rest = fields::skip(&saved, 1);
        rest.reverse();
        self.print(&"\0\n".into());
        self.set("OLDPWD", cwd.clone());
        let shell = self.shell();
        shell.cwd = top.flat_map(|top| if top == UNSET { cwd.texts().collect() } else { vec![top] });
        shell.folders = rest.into();
        self.outcome(done.or(Truth::Maybe))
    }

    pub(super) fn pwd(&mut self, arguments: &[Field]) -> Flow {
        let cwd = self.state.cwd.clone();
        let cwd = if Options::leading(arguments, "").has("P") { self.real_path(&cwd) } else { cwd };
        self.print(&cwd.concat(&"\n".into()));
        self.outcome(true)
    }
}
