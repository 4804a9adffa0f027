//! Feeds one file to the tracer.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use tmpl_base::error::Place;
use tmpl_trace::tree::Tree;
use tmpl_trace::{Request, Start, explain};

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
    let mut request =
        Request::new(Start::Inline { text: command.into(), args: Vec::new() }, Place::new("fuzz", 1));
    request.cwd.clone_from(&request.mount);
    request.env.extend([("src".into(), Some(request.mount.clone())), ("U".into(), None)]);
    let tree = Tree::new(ROOT.clone());
    if let Ok(trace) = tmpl_trace::trace(&tree, &request) {
        assert!(trace.inputs.contains_key(path));
        explain::tree(&tree, &[("", &trace)]);
    }
}
