//! Looks on the host for whatever a run may have left.

use std::fs;
use std::path::{Path, PathBuf};

use super::Project;

/// The command lines, with spaces between the words, of all processes that have `text` in theirs.
pub fn processes_with(text: &str) -> Vec<String> {
    let lines =
        fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read(entry.ok()?.path().join("cmdline")).ok());
    lines
        .map(|line| String::from_utf8_lossy(&line).replace('\0', " "))
        .filter(|line| line.contains(text))
        .collect()
}

/// The working folders of the project's machines.
pub fn machines(project: &Project) -> Vec<PathBuf> {
    let entries = fs::read_dir(project.home.join("local/machines")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// The cgroups of the project's running machines.
pub fn cgroups(project: &Project) -> Vec<PathBuf> {
    let lists =
        machines(project).into_iter().filter_map(|folder| fs::read_to_string(folder.join("cgroups")).ok());
    lists.flat_map(|list| list.lines().map(PathBuf::from).collect::<Vec<_>>()).collect()
}

#[track_caller]
pub fn assert_none(project: &Project) {
    assert_eq!(machines(project), [] as [PathBuf; 0]);
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    assert!(!mounts.contains(project.home.to_str().unwrap()), "{mounts}");
}

/// The files below `folder` that hold `text`.
pub fn files_with(folder: &Path, text: &str) -> Vec<PathBuf> {
    let entries =
        walkdir::WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let holds = |path: &PathBuf| {
        fs::read(path).is_ok_and(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
    };
    entries.map(walkdir::DirEntry::into_path).filter(holds).collect()
}
