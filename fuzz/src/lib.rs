//! Feeds one file to the tracer. tmpl's library exports nothing but its command, so the tracer's sources
//! are compiled again here.
// The rest of tmpl, which uses what these modules leave unused, is absent.
#![allow(dead_code, unused_imports)]

#[path = "../../src/digest.rs"]
mod digest;
#[path = "../../src/error.rs"]
mod error;
#[path = "../../src/git.rs"]
mod git;
#[path = "../../src/interrupt/mod.rs"]
mod interrupt;
#[path = "../../src/trace/mod.rs"]
mod trace;
#[path = "../../src/tree/mod.rs"]
mod tree;
#[path = "../../src/ui/mod.rs"]
mod ui;

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use trace::{Request, Start, explain};

static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = tempfile::Builder::new().prefix("tmpl-fuzz-").tempdir().unwrap().keep();
    for path in ["a", "b", "conf/x.conf", "conf/y.h", "conf/sub/z", "lib/log.sh", "lib/a.h", "lib/a.py"] {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), "a\nb\n").unwrap();
    }
    std::os::unix::fs::symlink("conf/sub", root.join("link")).unwrap();
    root
});

/// Traces `command` with `bytes` at `path`. Any answer or error will do, but the file must be an input.
pub fn trace(command: &str, path: &str, bytes: &[u8]) {
    fs::write(ROOT.join(path), bytes).unwrap();
    let mut request = Request::new(Start::Inline { text: command.into(), args: Vec::new() }, error::Place::new("fuzz", 1));
    request.cwd.clone_from(&request.mount);
    request.env.extend([("src".into(), Some(request.mount.clone())), ("U".into(), None)]);
    let tree = tree::Tree::new(ROOT.clone());
    if let Ok(trace) = trace::trace(&tree, &request) {
        assert!(trace.inputs.contains_key(path));
        explain::tree(&tree, &[("", &trace)]);
    }
}
