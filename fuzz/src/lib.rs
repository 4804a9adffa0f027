//! Feeds one file to the tracer. Each public function is the entry of the target with its name.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use tmpl_base::error::{Place, Result};
use tmpl_trace::tree::Tree;
use tmpl_trace::{Request, Start, Trace, explain};

static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = tempfile::Builder::new().prefix("tmpl-fuzz-").tempdir().unwrap().keep();
    for path in ["a", "b", "conf/x.conf", "conf/y.h", "conf/sub/z", "lib/log.sh", "lib/a.h", "lib/a.py"] {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), "a\nb\n").unwrap();
    }
    std::os::unix::fs::symlink("conf/sub", root.join("link")).unwrap();
    root
});

pub fn shell(bytes: &[u8]) -> Result<Trace> {
    trace("bash lib/input", "lib/input", bytes)
}

pub fn c(bytes: &[u8]) -> Result<Trace> {
    trace("cc -Ilib -iquote conf lib/input.c", "lib/input.c", bytes)
}

pub fn python(bytes: &[u8]) -> Result<Trace> {
    trace("python3 lib/input.py", "lib/input.py", bytes)
}

pub fn make(bytes: &[u8]) -> Result<Trace> {
    trace("make -C lib", "lib/Makefile", bytes)
}

/// Traces `command` with `bytes` at `path`. Any answer or error will do, but the file must be an input.
fn trace(command: &str, path: &str, bytes: &[u8]) -> Result<Trace> {
    fs::write(ROOT.join(path), bytes).unwrap();
    let mut request =
        Request::new(Start::Inline { text: command.into(), args: Vec::new() }, Place::new("fuzz", 1));
    request.cwd.clone_from(&request.mount);
    request.env.extend([("src".into(), Some(request.mount.clone())), ("U".into(), None)]);
    let tree = Tree::new(ROOT.clone());
    let trace = tmpl_trace::trace(&tree, &request)?;
    assert!(trace.inputs.contains_key(path));
    explain::tree(&tree, &[("", &trace)]);
    Ok(trace)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One test for all, since the targets share a folder.
    #[test]
    fn each_target_reaches_its_front_end_and_survives_broken_input() {
        let targets = [shell, c, python, make];
        let seeds = [
            ("for f in $src/conf/*.conf; do cat \"$(echo $f)\"; done\n", "conf/x.conf"),
            ("#if defined(X) /* x */\n#include \"y.h\"\n#endif\n", "conf/y.h"),
            ("'''x'''\nfrom a import (b, c)\n", "lib/a.py"),
            ("X := $(wildcard *.h)\ninclude ../b\nall: $(X)\n\tcat $^\n", "b"),
        ];
        for (target, (seed, read)) in targets.into_iter().zip(seeds) {
            assert!(target(seed.as_bytes()).unwrap().inputs.contains_key(read), "{seed}");
            for end in 0..seed.len() {
                let start = &seed.as_bytes()[..end];
                _ = target(start);
                _ = target(&[start, b"\xff\0"].concat());
            }
        }
        fs::remove_dir_all(&*ROOT).unwrap();
    }
}
