//! Chooses packages from a pinned state: the newest of a name, and the smallest system that runs apt.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::try_join_all;
use tmpl_base::error::{Error, Result};

use super::index::Index;
use super::pinned_files::{Pinned, Suite};
use super::stanza::Stanza;
use super::version;
use crate::net::Wanted;

/// What apt would install unasked: the pinned components of every suite but backports.
pub struct Catalogue<'a> {
    pinned: &'a Pinned,
    indexes: Vec<(&'a Suite, Arc<Index>)>,
}

#[derive(Clone)]
pub struct Package<'a> {
    pub suite: &'a Suite,
    pub stanza: Stanza,
}

impl<'a> Catalogue<'a> {
    pub async fn open(pinned: &'a Pinned) -> Result<Self> {
        let indexes = try_join_all(pinned.suites.iter().map(|suite| indexes_of(pinned, suite))).await?;
        Ok(Self { pinned, indexes: indexes.concat() })
    }

    fn find(&self, field: &str, value: &str) -> Result<Vec<Package<'a>>> {
        let mut found = Vec::new();
        for (suite, index) in &self.indexes {
            found.extend(index.find(field, value)?.into_iter().map(|stanza| Package { suite, stanza }));
        }
        Ok(found)
    }

    pub fn newest(&self, name: &str) -> Result<Option<Package<'a>>> {
        // Of equals the first wins, since the release's files stay longest on a mirror.
        Ok(self.find("Package", name)?.into_iter().min_by(|a, b| version::compare(b.version(), a.version())))
    }

    /// The essential packages, apt, the archive's keys and `extra`, with all that they depend on. By name.
    pub fn base(&self, extra: &[&str]) -> Result<BTreeMap<String, Package<'a>>> {
        let archive = &self.pinned.pin.archive;
        let mut chosen = BTreeMap::new();
        for marked in self.find("Essential", "yes")? {
            let newest = self.newest(marked.name())?.filter(|newest| newest.stanza.get("Essential") == "yes");
            chosen.extend(newest.map(|package| (package.name().to_owned(), package)));
        }
        for name in ["apt"].iter().chain(extra) {
            let package = self.newest(name)?.ok_or_else(|| {
                Error::failed(format!("{} has no package `{name}` for {}", archive.suite, self.pinned.arch))
                    .hint("check the image's `suite` and `components`")
            })?;
            chosen.insert(package.name().to_owned(), package);
        }
        chosen.extend(self.newest(&archive.keyring_package())?.map(|keys| (keys.name().to_owned(), keys)));

        let mut queue: VecDeque<_> = chosen.values().cloned().collect();
        while let Some(package) = queue.pop_front() {
            let needs = ["Pre-Depends", "Depends"].map(|field| package.stanza.get(field));
            for need in needs.iter().flat_map(|list| list.split(',')).filter(|need| !need.trim().is_empty()) {
                let mut options: Vec<_> = need.split('|').map(Relation::parse).collect();
                if options.iter().any(|option| chosen.values().any(|package| option.is_met_by(package))) {
                    continue;
                }
                // The base is merged from the start, and the converter would bring Perl along.
                options.sort_by_key(|option| option.name != "usr-is-merged");
                let found =
                    options.iter().find_map(|option| self.provider(option).transpose()).transpose()?;
                let found = found.ok_or_else(|| {
                    Error::failed(format!("{} needs `{}`, which the pinned archive lacks", package.name(), need.trim()))
                        .hint("check the image's `components`; if the archive was in mid-change, run `tmpl lock --update`")
                })?;
                chosen.insert(found.name().to_owned(), found.clone());
                queue.push_back(found);
            }
        }
        Ok(chosen)
    }

    /// The package of that name, or else the most basic one that provides it.
    fn provider(&self, relation: &Relation) -> Result<Option<Package<'a>>> {
        let rank = |package: &Package| {
            let priorities = ["required", "important", "standard"];
            let priority = priorities.iter().position(|name| *name == package.stanza.get("Priority"));
            (package.name() != relation.name, priority.unwrap_or(priorities.len()), package.name().to_owned())
        };
        let mut candidates = Vec::new();
        for package in [self.find("Package", relation.name)?, self.find("Provides", relation.name)?].concat()
        {
            candidates.extend(self.newest(package.name())?.filter(|newest| relation.is_met_by(newest)));
        }
        Ok(candidates.into_iter().min_by_key(rank))
    }

    pub async fn fetch(&self, package: &Package<'_>) -> Result<PathBuf> {
        self.pinned.package(package.suite, package.stanza.get("Filename"), package.wanted()?, false).await
    }
}

async fn indexes_of<'a>(pinned: &Pinned, suite: &'a Suite) -> Result<Vec<(&'a Suite, Arc<Index>)>> {
    let mut indexes = Vec::new();
    for name in index_names(pinned, suite).await? {
        indexes.extend(pinned.index(suite, &name).await?.map(|index| (suite, index)));
    }
    Ok(indexes)
}

/// Those of a suite that belong in a catalogue.
pub async fn index_names(pinned: &Pinned, suite: &Suite) -> Result<Vec<String>> {
    let release = pinned.release(suite).await?;
    if !release.is_automatic() && suite.source.suite != pinned.pin.archive.suite {
        return Ok(Vec::new());
    }
    let arches = [Some(pinned.arch.as_str()), release.keeps_all_apart().then_some("all")];
    let names = pinned.pin.archive.components().into_iter().flat_map(|component| {
        arches.into_iter().flatten().map(move |arch| format!("{component}/binary-{arch}/Packages"))
    });
    Ok(names.collect())
}

impl Package<'_> {
    pub fn name(&self) -> &str {
        self.stanza.get("Package")
    }

    pub fn version(&self) -> &str {
        self.stanza.get("Version")
    }

    pub fn wanted(&self) -> Result<Wanted> {
        match (self.stanza.get("SHA256").parse(), self.stanza.get("Size").parse()) {
            (Ok(sha256), Ok(size)) => Ok(Wanted { sha256, size }),
            _ => Err(Error::failed(format!("the archive gives no SHA-256 or size for {}", self.name()))
                .hint("have the archive publish its indexes with SHA-256 checksums")),
        }
    }
}

/// Such as `libc6:any (>= 2.36)`.
struct Relation<'a> {
    name: &'a str,
    bound: Option<&'a str>,
}

impl<'a> Relation<'a> {
    fn parse(text: &'a str) -> Self {
        let bound = text.split_once('(').map(|(_, rest)| rest.trim().trim_end_matches(')').trim());
        Self { name: text.trim().split([' ', '(', ':']).next().unwrap_or_default(), bound }
    }

    fn is_met_by(&self, package: &Package) -> bool {
        let matches = |name: &str, version: Option<&str>| {
            name == self.name
                && self
                    .bound
                    .is_none_or(|bound| version.is_some_and(|version| version::meets(version, bound)))
        };
        let mut provided = package.stanza.get("Provides").split(',').map(Relation::parse);
        matches(package.name(), Some(package.version()))
            || provided.any(|it| matches(it.name, it.bound.map(|bound| bound.trim_start_matches(['=', ' ']))))
    }
}
