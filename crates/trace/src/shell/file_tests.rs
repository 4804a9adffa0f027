//! `-f`, `-d`, `-x` and their kind. The project's files can decide them; the guest's never do.

use super::Tracer;
use super::access::Extent;
use super::truth::Truth;
use super::value::Value;
use super::word_to_files::{Intent, Target};
use crate::partial_text::{COMPUTED, basename, dirname, joined};
use crate::tree::{Entry, Role};

const MAX_PROBES: usize = 4;

impl Tracer<'_> {
    pub fn file_test(&mut self, flag: &str, path: &Value) -> Truth {
        if path.known() == Some("") {
            return Truth::No;
        }
        let intent = match flag {
            "-d" => Intent::Folder,
            _ if path.texts().any(|text| text.starts_with(COMPUTED)) => Intent::Path,
            _ => Intent::Operand,
        };
        let mut lookup = self.find(path, intent);
        // A file that fails `-d` fails it by being absent too.
        lookup.targets.retain(|target| {
            flag != "-d" || target.found.entry == Some(Entry::Folder) || {
                lookup.missing.push(target.found.path.clone());
                false
            }
        });
        self.report_other_case(&lookup);
        let mut options = Vec::from_iter(
            (lookup.elsewhere || self.collector.site.muted || path.is_several()).then_some(Truth::Maybe),
        );
        for target in &lookup.targets {
            let any_below = flag != "-d" && target.guess.as_ref().is_some_and(|glob| glob.ends_with("**"));
            self.take_target(target, if any_below { Extent::Contents } else { Extent::Presence }, "tests");
            options.push(self.passes(flag, target));
        }
        let is_relative = !path.texts().any(|text| text.starts_with('/'));
        for missing in &lookup.missing {
            let path = joined(self.mount, missing.as_str());
            let may_exist =
                self.guest.may_have_made(&path) || (is_relative && self.may_be_left_behind(&path));
            options.push(Truth::from(may_exist).and(Truth::Maybe));
        }
        Truth::of_any(options)
    }

    /// Whether an unknown program may have left a file at `path`. A line that tries many names is looking
    /// for the project's own files, and every one of its guesses would else be a branch to follow.
    fn may_be_left_behind(&mut self, path: &str) -> bool {
        if !self.guest.any(path, |change| change.visited) {
            return false;
        }
        let names = self.probed.entry(self.collector.site.place()).or_default();
        if names.len() < MAX_PROBES {
            names.insert(basename(path).into());
        }
        names.contains(basename(path))
    }

    fn passes(&mut self, flag: &str, target: &Target) -> Truth {
        let (path, is_folder) = (&target.found.path, target.found.entry == Some(Entry::Folder));
        match flag {
            _ if self.is_edited(target) || self.may_be_removed(target) || target.copied => Truth::Maybe,
            "-e" | "-a" | "-r" => Truth::Yes,
            "-d" => is_folder.into(),
            "-c" | "-f" | "-s" | "-x" if matches!(target.found.entry, Some(Entry::Link { .. })) => {
                (flag == "-c").into()
            }
            "-f" => (!is_folder && !target.spelt.ends_with('/')).into(),
            "-s" if !is_folder => self.collector.tree.size(path).ok().map(|size| size > 0).into(),
            "-L" | "-h" if target.found.through.is_empty() => Truth::No,
            "-L" | "-h" => {
                let is_link = |path: &String| {
                    let folder = self.collector.probe(&self.inside(dirname(path))?)?;
                    Some(
                        !path.ends_with('/')
                            && target.found.through.contains(&folder.path.child(basename(path))),
                    )
                };
                Truth::of_any(self.absolute(&target.spelt).iter().map(|path| is_link(path).into()))
            }
            "-b" | "-c" | "-p" | "-S" => Truth::No,
            "-x" if target.found.entry != Some(Entry::File { executable: false }) => Truth::Yes,
            "-x" => {
                let changed =
                    self.guest.any(&joined(self.mount, path.as_str()), |change| change.mode_changed);
                if changed || self.executable.contains(path) || self.collector.role(path) == Some(Role::Run) {
                    return Truth::Maybe;
                }
                self.not_executable.insert(path.clone());
                Truth::No
            }
            _ => Truth::Maybe,
        }
    }
}
