//! Tells indexes and tokens, which change all the time, from files, which must not.
//!
//! A changed index is taken when the recorded one is not to be had. So whatever might be run or installed as it is must
//! count as a file, and the rules here are narrow.

use std::collections::HashSet;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;
use regex::bytes::{Captures, Regex as BytesRegex};
use tmpl_base::digest::Digest;
use tmpl_model::fetches::{Answer, FetchKey, Fetches};

/// How much of a body `classify` looks at.
pub const SNIFFED: usize = 512;
/// Of a body that the lock holds itself.
pub const MAX_TEXT: u64 = 128 << 10;
/// Of an index that is narrowed, which takes memory.
pub const MAX_NARROWED: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Index {
    PyPi,
    Crates,
    /// Of any other package manager.
    Listing,
    GitRefs,
    /// What a git server can do, which decides no content.
    GitCapabilities,
    /// A server packs the same commits differently each time, and git checks their hashes.
    GitPack,
    /// A page, a token, or another answer that is made for each request.
    Api,
}

/// Of conda, apt, apk, dnf, Maven, Go, RubyGems, Node's releases and Helm.
static LISTING: LazyLock<Regex> = LazyLock::new(|| {
    let paths = [
        r"/((current_)?repodata[^/]*|channeldata\.json|notices\.json|[0-9a-f]{64}\.msgpack\.zst)",
        r"/(InRelease|Release|Release\.gpg|(Packages|Sources|Translation-\w+|Contents-[\w-]+)(\.(gz|xz|bz2|zst))?)",
        r"/dists/.*/(by-hash|dep11|cnf|Packages\.diff)/.*",
        r"/APKINDEX\.tar\.gz|/repodata/[^/]+|/maven-metadata\.xml(\.\w+)?",
        r"/@v/list|/@latest|/lookup/.+@v[0-9][^/]+|/tile/8/[0-9x/.p]+",
        r"/(latest_|prerelease_)?specs\.4\.8\.gz|/index\.(json|tab|yaml)",
    ];
    Regex::new(&format!("({})$", paths.join("|"))).expect("a constant")
});
static VERSION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[a-z]{0,4}[0-9]{1,9}(\.[0-9]{1,9}){1,3}([-+][a-z0-9.]{1,12})?\r?\n?$").expect("a constant")
});
static LINK: LazyLock<BytesRegex> =
    LazyLock::new(|| BytesRegex::new(r"(?is-u)<a\s[^<]*>\s*([^<>\s]+)\s*</a>").expect("a constant"));

pub fn classify(key: &FetchKey, content_type: &str, start: &[u8]) -> Option<Index> {
    let (address, start) = (key.url().split('?').next().unwrap_or_default(), start.trim_ascii_start());
    let is = |kind: &str, firsts: &[u8]| {
        content_type.contains(kind) && start.first().is_some_and(|it| firsts.contains(it))
    };
    let is_document = is("json", b"{[") || is("html", b"<") || is("xml", b"<");
    let is_named_file = [".json", ".html", ".htm", ".xml", ".svg", ".pom", ".yaml", ".yml"]
        .iter()
        .any(|end| address.ends_with(end));
    Some(match key.get("git").and_then(|request| request.split(':').next()) {
        Some("refs") => Index::GitRefs,
        Some("pack") => Index::GitPack,
        Some(_) => Index::Api,
        None if content_type.contains("git-upload-pack-advertisement") => {
            let is_version_2 = memchr::memmem::find(start, b"000eversion 2").is_some();
            if is_version_2 { Index::GitCapabilities } else { Index::GitRefs }
        }
        None if is_document && key.get("accept").is_some_and(|accept| accept.contains("pypi.simple")) => {
            Index::PyPi
        }
        None if start.starts_with(b"{\"name\":")
            && memchr::memmem::find(start, b"\"vers\":").is_some()
            && !is_named_file =>
        {
            Index::Crates
        }
        // RubyGems' compact index.
        None if address.contains("/info/") && start.starts_with(b"---\n") && !is_named_file => Index::Listing,
        None if address.ends_with("/versions") && start.starts_with(b"created_at:") => Index::Listing,
        None if LISTING.is_match(address) => Index::Listing,
        None if is_document && !is_named_file => Index::Api,
        None => return None,
    })
}

/// The body, if it says which version to fetch and can be no credential. A checkout alone then suffices.
pub fn text_for_lock(index: Option<Index>, body: Vec<u8>) -> Option<String> {
    String::from_utf8(body).ok().filter(|text| index == Some(Index::GitRefs) || VERSION.is_match(text))
}

/// Today's index without the releases that have appeared since `recorded`, so that a resolver picks what it picked then.
pub fn narrowed(index: Index, body: &[u8], recorded: &Answer, locked: &Fetches) -> Option<Vec<u8>> {
    // Many an index only grows at its end.
    let start = body.get(..recorded.size as usize).filter(|start| Digest::of(start) == recorded.sha256);
    if let Some(start) = start {
        return Some(start.to_vec());
    }
    match index {
        // A version that was yanked has changed its line's length.
        Index::Crates => {
            let end =
                memchr::memchr_iter(b'\n', body).min_by_key(|end| end.abs_diff(recorded.size as usize))?;
            Some(body[..=end].to_vec())
        }
        Index::PyPi => only_locked_files(body, locked),
        _ => None,
    }
}

/// `None` if the step took no file of this project, and so has only looked.
fn only_locked_files(body: &[u8], locked: &Fetches) -> Option<Vec<u8>> {
    let names = locked.keys().filter_map(|key| key.url().split('?').next()?.rsplit('/').next());
    let names: HashSet<Vec<u8>> =
        names.map(|name| percent_decode_str(name.trim_end_matches(".metadata")).collect()).collect();
    if let Ok(mut page) = serde_json::from_slice::<serde_json::Value>(body) {
        let files = page.get_mut("files")?.as_array_mut()?;
        files.retain(|file| file["filename"].as_str().is_some_and(|name| names.contains(name.as_bytes())));
        return (!files.is_empty()).then(|| page.to_string().into());
    }
    LINK.captures_iter(body).find(|link| names.contains(&link[1]))?;
    let kept = |link: &Captures| if names.contains(&link[1]) { link[0].to_vec() } else { Vec::new() };
    Some(LINK.replace_all(body, kept).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_names_other_files_is_an_index() {
        for (path, kind, start, expected) in [
            ("repos/a/b/releases/latest", "application/json", "{", Some(Index::Api)),
            ("token?scope=x", "application/json", " {", Some(Index::Api)),
            ("lodash.merge", "application/vnd.npm.install-v1+json", "{", Some(Index::Api)),
            ("it/oa/itoa", "text/plain", r#"{"name":"itoa","vers":"0.1.0""#, Some(Index::Crates)),
            ("linux-64/repodata.json.zst", "binary/octet-stream", "(", Some(Index::Listing)),
            ("dists/stable/InRelease", "", "-----", Some(Index::Listing)),
            ("install", "text/html", "#!/bin/sh", None),
            ("settings.json", "application/json", "{", None),
            ("a/1/a-1.pom", "text/xml", "<", None),
            ("dists/stable/pool/stable/amd64/a_1_amd64.deb", "", "!<arch>", None),
            ("Release.sh", "text/plain", "#!", None),
        ] {
            let key = FetchKey::new("GET", &format!("https://a.example/{path}"));
            assert_eq!(classify(&key, kind, start.as_bytes()), expected, "{path}");
        }
    }

    #[test]
    fn a_lock_holds_a_version_number_but_no_token() {
        assert!(text_for_lock(None, "v1.31.2\n".into()).is_some());
        for text in ["s3cr3t", "1.2.abcdefghijklmnop", "123456", "v1.2\nmore"] {
            assert!(text_for_lock(None, text.into()).is_none(), "{text}");
        }
    }
}
