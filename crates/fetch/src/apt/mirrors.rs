//! Where an archive's files are looked for, in order. No mirror is trusted, so none is ever hashed.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use tmpl_model::pin::{Bootstrap, Source, is_security};

use super::host_mirrors::{self, HostSource};

#[derive(Clone, Debug)]
pub struct Mirrors {
    chosen: Vec<String>,
    /// Read when first needed, which a build with nothing to do never does.
    host: Arc<OnceLock<Vec<HostSource>>>,
    snapshots: bool,
}

impl Mirrors {
    /// `context` is the project's `apt_mirror`, which `TMPL_APT_MIRROR` replaces.
    pub fn new(context: Vec<String>) -> Self {
        let variable = std::env::var("TMPL_APT_MIRROR").unwrap_or_default();
        let given: Vec<_> = variable.split([',', ' ', '\n']).filter(|url| !url.is_empty()).collect();
        let chosen = if given.is_empty() { context.iter().map(String::as_str).collect() } else { given };
        let snapshots = std::env::var("TMPL_APT_SNAPSHOT").unwrap_or_default().to_lowercase();
        Self {
            chosen: chosen.iter().map(|url| url.trim().trim_end_matches('/').to_owned()).collect(),
            host: Arc::default(),
            snapshots: !["off", "no", "false", "0"].contains(&snapshots.as_str()),
        }
    }

    /// Whether the snapshot archive may be asked after the mirrors.
    pub(super) fn allow_snapshots(&self) -> bool {
        self.snapshots
    }

    /// The mirrors that may hold `source`: the user's, then the host's.
    pub(super) fn of(&self, archive: &Bootstrap, source: &Source) -> Vec<String> {
        let mut urls = Vec::new();
        for url in &self.chosen {
            match (url.ends_with("-security"), source.apart) {
                (true, false) => {}
                (false, true) => urls.extend([format!("{url}-security"), url.clone()]),
                _ => urls.push(url.clone()),
            }
        }
        let host = self.host.get_or_init(|| host_mirrors::read(Path::new("/etc/apt")));
        let (alike, others): (Vec<_>, Vec<_>) = host_mirrors::of_distribution(host, archive)
            .into_iter()
            .partition(|found| is_security(&found.suite) == is_security(&source.suite));
        urls.extend(alike.iter().map(|found| found.url.clone()));
        if is_security(&source.suite) {
            let beside = if source.apart { "-security" } else { "" };
            urls.extend(others.iter().map(|found| format!("{}{beside}", found.url)));
        }
        let mut seen = std::collections::HashSet::new();
        urls.retain(|url| seen.insert(url.clone()));
        urls
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// The mirrors of the release and of its security suite.
    fn mirrors(chosen: &[&str], files: &[(&str, &str)], distribution: &str) -> [Vec<String>; 2] {
        let etc = tempfile::tempdir().unwrap();
        fs::create_dir(etc.path().join("sources.list.d")).unwrap();
        for (name, text) in files {
            fs::write(etc.path().join(name), text.replace("ETC", etc.path().to_str().unwrap())).unwrap();
        }
        let mirrors = Mirrors {
            chosen: chosen.iter().map(|url| url.to_string()).collect(),
            host: Arc::new(host_mirrors::read(etc.path()).into()),
            snapshots: true,
        };
        let archive: Bootstrap =
            toml::from_str(&format!("distribution='{distribution}'\nsuite='x'")).unwrap();
        [0, 2].map(|suite| mirrors.of(&archive, &archive.sources()[suite]))
    }

    #[test]
    fn chosen_mirrors_come_before_the_hosts_and_vendors_never() {
        let list = "deb http://near.example/debian/ old main # a comment\n\
                    deb http://near.example/debian old-updates main\n\
                    deb [ arch=amd64 ] http://safe.example/debian-security old-security main\n\
                    deb-src http://source.example/debian old-updates main\n\
                    # deb http://gone.example/debian old-updates main\n\
                    deb http://vendor.example/debian old main\n\
                    deb [signed-by=/etc/apt/keyrings/v.gpg] http://signed.example/debian old-updates main\n";
        let [release, security] = mirrors(&["http://mine.example/d"], &[("sources.list", list)], "debian");
        assert_eq!(release, ["http://mine.example/d", "http://near.example/debian"]);
        assert_eq!(
            security,
            [
                "http://mine.example/d-security",
                "http://mine.example/d",
                "http://safe.example/debian-security",
                "http://near.example/debian-security",
            ]
        );
        assert!(mirrors(&[], &[("sources.list", list)], "ubuntu").concat().is_empty());
    }

    #[test]
    fn deb822_sources_and_mirror_lists_are_read() {
        let key = "Signed-By: /usr/share/keyrings/ubuntu-archive-keyring.gpg";
        let sources = format!(
            "Types: deb deb-src\n# a comment\nURIs: mirror+file:ETC/list\nSuites: old\n{key}\n\n\
             types: deb\nuris:\n http://safe.example/u\nsuites: old-security\n{key}\n\n\
             Enabled: no\nTypes: deb\nURIs: http://off.example/ubuntu\nSuites: old\n{key}\n\n\
             Types: deb\nURIs: http://ppa.example/ubuntu\nSuites: old\nSigned-By:\n -----BEGIN\n .\n x\n"
        );
        let disabled = format!("Types: deb\nURIs: http://saved.example/ubuntu\nSuites: old\n{key}\n");
        let files = [
            ("sources.list.d/a.sources", sources.as_str()),
            ("sources.list.d/a.sources.save", &disabled),
            ("list", "# nearest first\nhttp://near.example/u/\tpriority:1\n"),
        ];
        let [release, security] = mirrors(&[], &files, "ubuntu");
        assert_eq!(release, ["http://near.example/u"]);
        assert_eq!(security, ["http://safe.example/u", "http://near.example/u"]);
    }
}
