//! The project's paths in the environment of a program, which may read them.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use crate::glob::Rules;
use crate::input_collector::{DECLARE, Site};
use crate::partial_text::{as_glob, basename, has_gap, is_dotted, known_start, shown};
use crate::shell::Tracer;
use crate::tree::{Entry, ProjectPath, Resolved};
use crate::word_list::WordList;

/// Variables that name a folder in which the programs that heed them look for files unasked.
static SETTINGS_FOLDERS: WordList = WordList::new(
    "HOME XDG_CONFIG_HOME XDG_CONFIG_DIRS XDG_DATA_HOME XDG_DATA_DIRS ZDOTDIR GNUPGHOME \
    CURL_HOME DOCKER_CONFIG CARGO_HOME GRADLE_USER_HOME COMPOSER_HOME QUILT_PATCHES SSL_CERT_DIR PKG_CONFIG_PATH \
    LD_LIBRARY_PATH NODE_PATH PERL5LIB RUBYLIB CLASSPATH AWKPATH M4PATH TERMINFO PGSYSCONFDIR ANSIBLE_ROLES_PATH",
);

#[derive(Default)]
pub struct Exports {
    /// Exported variables that have held a project path: where each got it, and whether for one command only.
    sites: BTreeMap<SmolStr, (Site, bool)>,
    /// Those that the script expands itself, which is then most likely all that they are for.
    expanded: BTreeSet<SmolStr>,
    /// The folders that were exported to a program that the tracer does not know, and the first such program.
    handed_over: BTreeMap<SmolStr, (ProjectPath, Site, String)>,
}

impl Exports {
    pub fn insert(&mut self, name: &str, site: Site) {
        self.sites.insert(name.into(), (site, false));
    }

    /// For a variable whose use a model has accounted for.
    pub fn remove(&mut self, name: &str) {
        self.sites.remove(name);
    }

    pub fn note_prefix(&mut self, name: &str) {
        if let Some((_, is_prefix)) = self.sites.get_mut(name) {
            *is_prefix = true;
        }
    }

    pub fn note_expanded(&mut self, name: &str) {
        if self.sites.contains_key(name) {
            self.expanded.insert(name.into());
        }
    }
}

impl Tracer<'_> {
    /// Takes what an unknown program may read through its environment.
    pub(super) fn hand_over_environment(&mut self, program: &str) {
        self.hand_over_settings(program);
        self.spend(self.exports.sites.len() / 4);
        for (name, (site, is_prefix)) in self.exports.sites.clone() {
            if site.muted || self.collector.is_quiet() {
                continue;
            }
            let here = &self.collector.site;
            let is_prefix = is_prefix && (&site.file, site.line) == (&here.file, here.line);
            for found in self.exported_paths(&name) {
                let is_file = found.entry != Some(Entry::Folder);
                if is_file && self.collector.is_private(&found.path) {
                    // A variable is the usual way to name a key, and a guess would not take it.
                    self.collector.take_whole(&found, "is handed");
                } else if is_file || (is_prefix && !found.path.is_root() && !site.settled) {
                    self.take_handed(&name, program, &found);
                } else if !site.settled && !self.collector.site.settled && !SETTINGS_FOLDERS.contains(&name) {
                    let handed = self.exports.handed_over.entry(name.clone());
                    handed.or_insert_with(|| (found.path, site.clone(), shown(program)));
                }
            }
        }
    }

    /// Takes the settings that a program finds through `HOME` and its kind, or through a variable of its own. In the
    /// project's root, they are the files that are named after the program.
    pub(super) fn hand_over_settings(&mut self, program: &str) {
        let prefix = format!("{}_", basename(program).to_uppercase());
        let is_live = |(name, (site, _)): &(&SmolStr, &(Site, bool))| {
            (SETTINGS_FOLDERS.contains(name) || name.starts_with(&prefix)) && !site.muted && !site.settled
        };
        let names: Vec<SmolStr> =
            self.exports.sites.iter().filter(is_live).map(|(name, _)| name.clone()).collect();
        for name in names {
            for found in self.exported_paths(&name) {
                if !SETTINGS_FOLDERS.contains(&name) && found.entry == Some(Entry::Folder) {
                    continue;
                }
                if !found.path.is_root() {
                    self.take_handed(&name, program, &found);
                    continue;
                }
                let own = basename(program);
                let starts: &[&str] = if name == "HOME" { &[".", ".config/"] } else { &[""] };
                for start in starts.iter().filter(|_| !has_gap(own)) {
                    for found in
                        self.collector.glob(&format!("{}*", as_glob(&[start, own].concat())), Rules::WIDE)
                    {
                        self.take_handed(&name, program, &found.found);
                    }
                }
            }
        }
    }

    fn take_handed(&mut self, name: &str, program: &str, found: &Resolved) {
        let because = format!("`{name}` names it in the environment of `{}`", shown(program));
        self.collector
            .guessing(found.path.as_str(), &because, |collector| collector.take_whole(found, "is handed"));
    }

    /// What an exported variable names in the project. Of a path with a gap, that is the known folder.
    fn exported_paths(&mut self, name: &str) -> Vec<Resolved> {
        let exported = self.state.variable(name).filter(|variable| variable.exported.possible());
        let Some(value) = exported.map(|variable| variable.data.scalar()) else { return Vec::new() };
        let mut paths = self.mentioned(&value);
        let relative = value.texts().filter(|text| may_be_relative_path(name, text));
        paths.extend(relative.flat_map(|text| self.absolute(text)));
        let found = |path: String| {
            let known = match has_gap(&path) {
                true => known_start(&path).rsplit_once('/').unwrap_or_default().0,
                false => &path,
            };
            self.collector.probe(&self.inside(known)?)
        };
        paths.into_iter().filter_map(found).collect()
    }

    /// Taking every exported folder would take the whole project, so each one that is not taken is named.
    pub fn warn_of_handed_over_folders(&mut self) {
        for (name, (folder, site, program)) in std::mem::take(&mut self.exports.handed_over) {
            let is_explained = self.exports.expanded.contains(&name) || self.collector.has_whole(&folder);
            if is_explained || folder.is_root() || self.collector.request.watched {
                continue;
            }
            self.collector.site = site;
            let message = format!(
                "`{name}` exports the folder `{folder}` to `{program}`, and what that reads there cannot be told"
            );
            self.collector.unsure(message, DECLARE);
        }
    }
}

/// Whether a program may take the value of the variable `name` for a path from its working directory.
pub fn may_be_relative_path(name: &str, value: &str) -> bool {
    let is_plain =
        !value.starts_with('/') && !value.contains([' ', ':']) && !has_gap(value) && !value.is_empty();
    is_dotted(value) || (is_plain && (value.contains('/') || SETTINGS_FOLDERS.contains(name)))
}
