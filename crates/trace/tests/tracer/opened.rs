//! Runs a real program, and records which files below a folder it opens.

use std::collections::{BTreeSet, HashMap};
use std::mem::MaybeUninit;
use std::path::Path;
use std::process::{Command, Output};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags};
use rustix::io::Errno;
use walkdir::WalkDir;

/// The paths are from `root`.
pub fn opened_by(command: &mut Command, root: &Path) -> (BTreeSet<String>, Output) {
    let entries = WalkDir::new(root).into_iter().map(Result::unwrap);
    let folders: Vec<_> = entries.filter(|entry| entry.file_type().is_dir()).collect();
    let events = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
    let watch = |folder: &Path| inotify::add_watch(&events, folder, WatchFlags::OPEN).unwrap();
    let watched: HashMap<i32, &Path> = folders
        .iter()
        .map(|folder| (watch(folder.path()), folder.path().strip_prefix(root).unwrap()))
        .collect();

    let output = command.output().unwrap();

    let (mut opened, mut buffer) = (BTreeSet::new(), [MaybeUninit::uninit(); 4096]);
    let mut reader = Reader::new(&events, &mut buffer);
    loop {
        let event = match reader.next() {
            Err(Errno::AGAIN) => return (opened, output),
            event => event.unwrap(),
        };
        assert!(!event.events().contains(ReadFlags::QUEUE_OVERFLOW));
        if let Some(name) = event.file_name().filter(|_| !event.events().contains(ReadFlags::ISDIR)) {
            opened.insert(watched[&event.wd()].join(name.to_str().unwrap()).display().to_string());
        }
    }
}
