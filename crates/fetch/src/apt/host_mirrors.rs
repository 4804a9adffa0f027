//! The mirrors that this machine's own apt uses for a distribution.
//!
//! Other vendors use the same suite names and paths, so a source counts only on positive evidence.

use std::fs;
use std::path::{Path, PathBuf};

use reqwest::Url;
use tmpl_model::pin::Bootstrap;

use super::stanza::Stanza;

#[derive(Clone, Debug)]
pub struct HostSource {
    pub url: String,
    pub suite: String,
    signed_by: String,
}

/// Every enabled binary source under `folder`. What cannot be read is no mirror, and no error.
pub fn read(folder: &Path) -> Vec<HostSource> {
    let mut sources = Vec::new();
    for file in [folder.join("sources.list")].into_iter().chain(files_in(&folder.join("sources.list.d"))) {
        let parse = match file.extension().and_then(|extension| extension.to_str()) {
            Some("list") => one_line,
            Some("sources") => deb822,
            _ => continue,
        };
        sources.extend(parse(&fs::read_to_string(&file).unwrap_or_default()));
    }
    sources.into_iter().flat_map(expand_mirror_list).collect()
}

pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|e| e.path()).collect();
    files.sort();
    files
}

/// Those of `sources` that carry `archive`'s distribution, in any of its releases.
pub fn of_distribution<'a>(sources: &'a [HostSource], archive: &Bootstrap) -> Vec<&'a HostSource> {
    let name = &archive.distribution;
    let belongs = |source: &&HostSource| {
        let Ok(url) = Url::parse(&source.url) else { return false };
        let host = url.host_str().unwrap_or_default();
        // A snapshot stands still, so a lock made from it could never move.
        if !["http", "https"].contains(&url.scheme()) || host.starts_with("snapshot") {
            return false;
        }
        if !source.signed_by.is_empty() {
            return source.signed_by.contains(&format!("/{name}-archive-"));
        }
        // Only a distribution has updates and security suites.
        let maintained = |other: &HostSource| {
            other.url == source.url && ["-updates", "-security"].iter().any(|end| other.suite.ends_with(end))
        };
        archive.known().is_some_and(|known| known.owns_host(host))
            || url.path().contains(name.as_str()) && sources.iter().any(maintained)
    };
    sources.iter().filter(belongs).collect()
}

fn one_line(text: &str) -> Vec<HostSource> {
    let source = |line: &str| {
        let line = line.split('#').next()?.trim().strip_prefix("deb")?.strip_prefix([' ', '\t'])?.trim();
        let (options, rest) = line.strip_prefix('[').map_or(Some(("", line)), |line| line.split_once(']'))?;
        let signed_by = options.split_whitespace().find_map(|option| option.strip_prefix("signed-by="));
        let mut words = rest.split_whitespace();
        Some(HostSource::new(words.next()?, words.next()?, signed_by.unwrap_or_default()))
    };
    text.lines().filter_map(source).collect()
}

fn deb822(text: &str) -> Vec<HostSource> {
    let lines: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
    let mut sources = Vec::new();
    for stanza in lines.split(|line| line.trim().is_empty()).map(|lines| Stanza::new(lines.join("\n"))) {
        let disabled = ["no", "false"].iter().any(|no| stanza.get("Enabled").eq_ignore_ascii_case(no));
        if disabled || !stanza.words("Types").any(|kind| kind == "deb") {
            continue;
        }
        for url in stanza.words("URIs") {
            let source = |suite| HostSource::new(url, suite, stanza.get("Signed-By"));
            sources.extend(stanza.words("Suites").map(source));
        }
    }
    sources
}

/// Cloud images name a file that lists their mirrors.
fn expand_mirror_list(source: HostSource) -> Vec<HostSource> {
    let Some(path) = source.url.strip_prefix("mirror+file:") else { return vec![source] };
    let list = fs::read_to_string(path).unwrap_or_default();
    let urls = list.lines().filter_map(|line| line.split_whitespace().next());
    urls.map(|url| HostSource::new(url, &source.suite, &source.signed_by)).collect()
}

impl HostSource {
    fn new(url: &str, suite: &str, signed_by: &str) -> Self {
        Self { url: url.trim_end_matches('/').into(), suite: suite.into(), signed_by: signed_by.into() }
    }
}
