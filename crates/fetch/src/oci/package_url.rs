//! The package that an address is of, by the layouts that registries and their mirrors share.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;

use super::sbom::escape;

pub struct Package {
    pub name: String,
    pub version: String,
    pub purl: String,
}

/// Each package URL's type, and a path with the groups `name`, `version` and perhaps `space`.
static LAYOUTS: LazyLock<Vec<(&str, Regex)>> = LazyLock::new(|| {
    let layouts = [
        ("pypi", r"/(?<name>[^/-]+)-(?<version>[0-9][^/-]*)(-[^/-]+){3,4}\.whl"),
        (
            "pypi",
            r"/packages/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60}/(?<name>[^/]+)-(?<version>[0-9][^/-]*)\.(tar\.gz|zip)",
        ),
        ("cargo", r"/crates/(?<name>[^/]+)/(?<version>[0-9][^/]*)/download"),
        ("cargo", r"/(?<name>[^/]+?)-(?<version>[0-9]+\.[0-9]+\.[^/]+)\.crate"),
        ("npm", r"/((?<space>@[^/]+)/)?(?<name>[^/]+)/-/[^/]+?-(?<version>[0-9]+\.[0-9]+\.[^/]+)\.tgz"),
        ("conda", r"/(noarch|linux-[^/]+)/(?<name>[^/]+)-(?<version>[^/-]+)-[^/-]+\.(conda|tar\.bz2)"),
        ("maven", r"/(maven2|m2)/(?<space>.+)/(?<name>[^/]+)/(?<version>[^/]+)/[^/]+\.(jar|aar|war)"),
        ("golang", r"^https?://[^/]+/(?<space>.+)/(?<name>[^/]+)/@v/(?<version>v[^/]+)\.zip"),
        ("gem", r"/gems/(?<name>[^/]+?)-(?<version>[0-9][^/-]*)(-[^/]+)?\.gem"),
        ("github", r"//github\.com/(?<space>[^/]+)/(?<name>[^/]+)/releases/download/(?<version>[^/]+)/[^/]+"),
        (
            "github",
            r"//github\.com/(?<space>[^/]+)/(?<name>[^/]+)/archive/(refs/tags/)?(?<version>[^/]+)\.(tar\.gz|zip)",
        ),
    ];
    layouts.map(|(kind, path)| (kind, Regex::new(&format!("{path}$")).expect("a constant"))).into()
});

/// `address` has no query.
pub fn package_at(address: &str) -> Option<Package> {
    let address = percent_decode_str(address).decode_utf8_lossy();
    let (kind, found) =
        LAYOUTS.iter().find_map(|(kind, layout)| Some((*kind, layout.captures(&address)?)))?;
    let spelled = |text: &str| match kind {
        "pypi" => text.to_lowercase().replace(['_', '.'], "-"),
        "github" => text.to_lowercase(),
        "maven" => text.replace('/', "."),
        // A Go proxy's paths have `!` and the small letter for each capital.
        "golang" => text.replace('!', ""),
        _ => text.to_owned(),
    };
    let (name, version) = (spelled(&found["name"]), found["version"].to_owned());
    let space = found.name("space").map(|space| spelled(space.as_str()));
    let folders: String =
        space.iter().flat_map(|space| space.split('/')).map(|it| escape(it) + "/").collect();
    Some(Package {
        purl: format!("pkg:{kind}/{folders}{}@{}", escape(&name), escape(&version)),
        name,
        version,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_registrys_layout_tells_the_package() {
        let sdist = format!("packages/ab/cd/{}/zope.interface-6.0.tar.gz", "e".repeat(60));
        for (path, purl) in [
            ("x/typing_extensions-4.9.0-py3-none-any.whl", "pypi/typing-extensions@4.9.0"),
            (&sdist, "pypi/zope-interface@6.0"),
            ("crates/sha-1/0.10.1/download", "cargo/sha-1@0.10.1"),
            ("crates/sha-1/sha-1-0.10.1%2Bx.crate", "cargo/sha-1@0.10.1%2Bx"),
            ("@types/node/-/node-20.1.0-rc.1.tgz", "npm/%40types/node@20.1.0-rc.1"),
            ("left-pad/-/left-pad-1.3.0.tgz", "npm/left-pad@1.3.0"),
            ("channel/linux-64/libgcc-ng-14.1.0-h69a702a_1.conda", "conda/libgcc-ng@14.1.0"),
            ("maven2/org/slf4j/slf4j-api/2.0.9/slf4j-api-2.0.9.jar", "maven/org.slf4j/slf4j-api@2.0.9"),
            ("example.org/!acme/toml/@v/v1.3.2.zip", "golang/example.org/acme/toml@v1.3.2"),
            ("gems/net-http-0.4.1-x86_64-linux.gem", "gem/net-http@0.4.1"),
            ("tool-1.2.tar.gz", ""),
            ("x/six-1.0-py3-none-any.whl.metadata", ""),
        ] {
            let found = super::package_at(&format!("https://a.example/{path}")).map(|it| it.purl);
            assert_eq!(found.as_deref().map_or("", |purl| &purl[4..]), purl, "{path}");
        }
    }
}
