//! The tree that a fork, an export or a pull has is the one that the base and the steps made.

mod archives;
mod holes;
mod host;
pub mod seeded;
pub mod system;

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use crate::support::debs::shell;
use crate::support::{Output, Project};

static ODD: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let (folder, source) =
        (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")).join(file!()));
    shell(folder.path(), &format!("gcc -static -s -o odd '{}'", source.with_file_name("odd.c").display()));
    fs::read(folder.path().join("odd")).unwrap()
});

/// Puts the program of `odd.c` in the project.
fn add_odd(project: &Project) {
    project.write("odd", &*ODD);
    project.chmod("odd", 0o755);
}

/// What a shell line prints in a fork, where root may read all.
#[track_caller]
fn with_sudo(project: &Project, template: &str, line: &str) -> String {
    let mut fork = project.command(&format!("run {template} --sudo -- sh -ec"));
    Output::from(fork.arg(line).output().unwrap()).ok().stdout
}

/// Adds to the project's base what `script` makes in an empty folder, as GNU tar packs it.
pub fn extend_base(project: &Project, script: &str, options: &str) {
    let append = format!(
        "mkdir ../more; cd ../more; {script}
        tar -cf ../more.tar --format pax --sparse {options} *; tar -Af ../project/images/busybox.tar ../more.tar"
    );
    shell(&project.folder, &append);
}

/// With `odd` in its base.
pub fn with_odd(project: Project) -> Project {
    add_odd(&project);
    extend_base(&project, "mkdir bin; cp ../project/odd bin", "");
    project
}
