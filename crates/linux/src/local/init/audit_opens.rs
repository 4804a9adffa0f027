//! The guest's side of `--audit`.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::inotify;
use tmpl_base::error::{Context, Result};

pub fn watch(folders: &[String]) -> Result<(Vec<i32>, OwnedFd)> {
    let watch = || -> io::Result<_> {
        let events = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?;
        let numbers =
            folders.iter().map(|folder| inotify::add_watch(&events, folder, inotify::WatchFlags::OPEN));
        Ok((numbers.collect::<Result<_, _>>()?, events))
    };
    watch()
        .context(|| "cannot watch the project's folders")
        .map_err(|error| error.hint("raise `sysctl fs.inotify.max_user_watches`"))
}
