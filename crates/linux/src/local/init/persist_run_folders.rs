//! `/run` is in memory, so that no key, socket or stale pid file reaches a disk. Its folders last all the
//! same, as packages and Dockerfiles expect: they are copied from the `/run` that the mount covers, and back.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, mount, mount_bind};
use tmpl_archive::{Entry, Kind};
use tmpl_base::error::{Context, Result};
use tmpl_base::fs::{deep, if_present};

use super::tmpfs_sizes::Tmpfs;
use crate::local::pack_layer::xattrs;
use crate::local::unpack_layer::set_attributes;

/// Programs take this folder to mean that systemd is running.
const BOOTED: &str = "systemd/system";
const START_LOG: &str = "tmpl-start.log";

type Folders = BTreeMap<PathBuf, Entry>;

pub struct RunFolders {
    covered: File,
    at_start: Folders,
}

impl RunFolders {
    /// Mounts a tmpfs on `run`, with the same folders.
    pub fn mount(run: &Path, flags: MountFlags, memory_bytes: u64) -> Result<Self> {
        let doing = || "cannot mount /run";
        let (covered, mut folders) = (File::open(run).context(doing)?, list(run)?);
        mount("tmpfs", run, "tmpfs", flags, &*Tmpfs::Run.options(memory_bytes)).context(doing)?;
        folders.entry("lock".into()).or_insert_with(|| Entry {
            mtime: jiff::Timestamp::now(),
            ..Entry::plain(Vec::new(), Kind::Folder, 0o1777)
        });
        make(run, &folders).context(doing)?;
        Ok(Self { covered, at_start: Folders::new() })
    }

    /// Once all else is mounted, since that may make and hide folders.
    pub fn note_start(&mut self) -> Result<()> {
        list(Path::new("/run")).map(|folders| self.at_start = folders)
    }

    /// The folder that the mount covers.
    pub fn on_disk(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.covered.as_raw_fd()).into()
    }

    /// Writes to the disk what has changed since the start.
    pub fn keep(&self) -> Result<()> {
        let doing = || "cannot keep the folders of /run";
        let disk = self.on_disk();
        let mut folders = list(Path::new("/run"))?;
        for gone in
            self.at_start.keys().filter(|name| !folders.contains_key(*name)).map(|name| disk.join(name))
        {
            if gone.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                fs::remove_dir_all(gone).context(doing)?;
            }
        }
        let same = |old: &Entry, new: &Entry| {
            (old.mode, old.owner, &old.xattrs) == (new.mode, new.owner, &new.xattrs)
        };
        let changed =
            folders.iter().filter(|(name, new)| self.at_start.get(*name).is_none_or(|old| !same(old, new)));
        let wanted: BTreeSet<_> =
            changed.flat_map(|(name, _)| name.ancestors()).map(Path::to_owned).collect();
        folders.retain(|name, _| wanted.contains(name));
        make(&disk, &folders).context(doing)
    }
}

/// Has the log of `start` take its space in `folder`, so that a service's output does not count as memory.
pub fn start_log_on_disk(run: &Path, folder: &Path) -> Result<()> {
    let (file, place) = (folder.join(START_LOG), run.join(START_LOG));
    let bind = || -> io::Result<()> {
        if_present(fs::remove_file(&file))?;
        File::create_new(&file)?;
        File::create(&place)?;
        Ok(mount_bind(&file, &place)?)
    };
    bind().context(|| format!("cannot mount /run/{START_LOG}"))
}

fn list(run: &Path) -> Result<Folders> {
    let (mut folders, below) = (Folders::new(), deep::walk(run).min_depth(1).same_file_system(true));
    for found in below.into_iter().filter_entry(|found| found.path() != run.join(BOOTED)) {
        let found = found.map_err(|error| deep::failure(Path::new("/"), error))?;
        let path = found.path();
        let describe = || -> io::Result<_> {
            let mut xattrs = xattrs(path)?;
            // An older kernel's tmpfs takes no others.
            xattrs.retain(|(name, _)| name.starts_with("system."));
            Ok(Entry::of_file(path, b"", &path.symlink_metadata()?)?.map(|entry| Entry { xattrs, ..entry }))
        };
        if found.file_type().is_dir() {
            let entry = describe().map_err(|error| deep::failure_at(Path::new("/"), path, error))?;
            folders.extend(entry.map(|entry| (path.strip_prefix(run).unwrap_or(path).to_owned(), entry)));
        }
    }
    Ok(folders)
}

fn make(run: &Path, folders: &Folders) -> io::Result<()> {
    for path in folders.keys().map(|name| run.join(name)) {
        match if_present(path.symlink_metadata())? {
            Some(found) if found.is_dir() => {}
            Some(_) => fs::remove_file(&path).and_then(|()| fs::create_dir(&path))?,
            None => fs::create_dir(&path)?,
        }
    }
    folders.iter().try_for_each(|(name, entry)| set_attributes(&run.join(name), entry))
}
