//! Real npm, Go, Maven and Git LFS, against registries on loopback.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use sha2::{Digest, Sha256};

use super::{assert_rebuilt_alike, debian_project};
use crate::gateway::LOCK;
use crate::gateway::git::serve_git;
use crate::support::http::Reply;
use crate::support::site::{FILES, Site};

const TOOLS: &str = r#"from = "debian"
[[step]]
packages = ["ca-certificates", "git-lfs", "golang-go", "maven", "npm"]

[[step]]
name = "npm"
run = """
mkdir /opt/npm && cd /opt/npm
env -i PATH=/usr/bin npm install --registry https://files.example.org/npm/ @scope/word@1.0.0
node -p 'require("@scope/word")' >>/opt/got
"""

[[step]]
name = "Go"
run = """
env -i PATH=/usr/bin HOME=/root GOPROXY=https://files.example.org/go GONOSUMDB=example.org go install example.org/word@v1.0.0
/root/go/bin/word 2>>/opt/got
"""

[[step]]
name = "Maven"
run = """
cp "$TMPL_SRC/pom.xml" /opt && cd /opt
env -i PATH=/usr/bin mvn --batch-mode --strict-checksums validate | grep -o 'Building maven' >>/opt/got
"""

[[step]]
name = "Git LFS"
share_private = true
run = """
env -i PATH=/usr/bin HOME=/root git clone https://files.example.org/r.git /opt/r
cat /opt/r/large >>/opt/got
"""
"#;

const PARENT: &str = "<groupId>org.example</groupId><artifactId>parent</artifactId><version>1</version>";

/// What `script` prints in `folder`.
fn made_by(folder: &Path, script: &str) -> Vec<u8> {
    fs::create_dir_all(folder).unwrap();
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

fn serve_npm(site: &Site, folder: &Path) {
    let script = r#"mkdir package; echo 'module.exports = "npm"' >package/index.js
        echo '{"name":"@scope/word","version":"1.0.0"}' >package/package.json; tar -cz package"#;
    let path = "/npm/@scope/word/-/word-1.0.0.tgz";
    site.file(path, made_by(folder, script));
    let release =
        json!({ "name": "@scope/word", "version": "1.0.0", "dist": { "tarball": format!("{FILES}{path}") } });
    let asked = AtomicUsize::new(0);
    site.page("/npm/@scope/word", move |_| {
        let revision = asked.fetch_add(1, Ordering::SeqCst).to_string();
        let page = json!({ "name": "@scope/word", "_rev": revision, "versions": { "1.0.0": release } });
        Reply::ok(page.to_string()).header("Content-Type", "application/json")
    });
}

fn serve_go(site: &Site, folder: &Path) {
    let script = r#"git init -q; echo 'module example.org/word' >go.mod
        echo 'package main; func main() { println("go") }' >main.go; git add .
        git archive --format zip --prefix example.org/word@v1.0.0/ $(git write-tree)"#;
    let versions = "/go/example.org/word/@v";
    site.file(&format!("{versions}/v1.0.0.zip"), made_by(folder, script));
    site.file(&format!("{versions}/v1.0.0.mod"), "module example.org/word\n");
    site.json(&format!("{versions}/v1.0.0.info"), r#"{"Version":"v1.0.0"}"#);
    site.file(&format!("{versions}/list"), "v1.0.0\n");
}

fn pom(elements: &str) -> String {
    format!("<project><modelVersion>4.0.0</modelVersion>{elements}</project>")
}

fn serve_maven(site: &Site, folder: &Path) {
    let (path, parent) =
        ("/maven/org/example/parent/1/parent-1.pom", pom(&format!("{PARENT}<packaging>pom</packaging>")));
    site.file(&format!("{path}.sha1"), made_by(folder, &format!("printf '{parent}' | sha1sum | head -c 40")));
    site.file(path, parent);
}

/// As on GitHub, each batch has new signatures, and only the last one is good.
fn serve_lfs(site: &Site, folder: &Path) {
    static BATCHES: AtomicUsize = AtomicUsize::new(0);
    let signature = |number: usize| format!("X-Amz-Signature=s3cr3t{number}");
    let oid = format!("{:x}", Sha256::digest("lfs\n"));
    let script = format!(
        "git init -q -b main; printf 'version https://git-lfs.github.com/spec/v1\\noid sha256:{oid}\\nsize 4\\n' >large
        git add large; echo 'large filter=lfs -text' >.gitattributes; git add .gitattributes
        git -c user.name=a -c user.email=a@b commit -qm first"
    );
    made_by(folder, &script);
    serve_git(site, folder);
    site.page("/large", move |request| {
        let is_signed = request.target.ends_with(&signature(BATCHES.load(Ordering::SeqCst)));
        if is_signed { Reply::ok("lfs\n") } else { Reply::status(403) }
    });
    site.page("/r.git/info/lfs/objects/batch", move |_| {
        let href = format!("{FILES}/large?{}", signature(BATCHES.fetch_add(1, Ordering::SeqCst) + 1));
        let batch =
            json!({ "objects": [{ "oid": oid, "size": 4, "actions": { "download": { "href": href } } }] });
        Reply::ok(batch.to_string()).header("Content-Type", "application/vnd.git-lfs+json")
    });
}

#[test]
#[ignore = "needs Debian's archive; scripts/test-tools runs it"]
fn npm_go_maven_and_git_lfs_are_recorded_and_then_built_with_no_network() {
    let site = Site::start();
    let project = debian_project(&site, TOOLS);
    serve_npm(&site, &project.beside("npm"));
    serve_go(&site, &project.beside("go"));
    serve_maven(&site, &project.beside("maven"));
    serve_lfs(&site, &project.beside("lfs"));
    let repository = format!("<repository><id>central</id><url>{FILES}/maven</url></repository>");
    let elements = format!(
        "<parent>{PARENT}</parent><artifactId>maven</artifactId><repositories>{repository}</repositories>"
    );
    project.write("pom.xml", pom(&elements));

    project.tmpl("build").ok();
    assert_eq!(project.in_fork("cat /opt/got"), "npm\ngo\nBuilding maven\nlfs\n");
    assert!(!project.read(LOCK).contains("s3cr3t"));
    assert_rebuilt_alike(&project, "cat /opt/got /opt/npm/package-lock.json");
}
