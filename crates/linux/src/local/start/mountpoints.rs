//! A cache or a mount inside another mount needs a place in the user's own folder. Those that tmpl makes are
//! listed beforehand, and removed with the last machine that uses them if they are still empty.
//!
//! Each place has a counter: an empty file to which every machine that uses it has a hard link in its own folder.
//! So no machine looks at another, and a folder that is removed in any way no longer counts.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, open, openat2, statat, unlinkat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::{if_present, names_in, remove_if_present};
use tmpl_base::json::to_json;
use tmpl_base::wait;

use crate::local::protocol::{Bind, Sharing};

/// In a machine's folder.
const LIST: &str = "mountpoints.json";
/// Beside the machines' folder, and not empty once the machines from before the counters have joined them.
const COUNTED: &str = "mountpoints.counted";

#[derive(Serialize, Deserialize)]
struct Mountpoint {
    /// The outer mount's source.
    root: PathBuf,
    below: PathBuf,
    is_folder: bool,
}

impl Mountpoint {
    fn path(&self) -> PathBuf {
        self.root.join(&self.below)
    }

    /// The place's counter, and the link to it of the machine in `folder`.
    fn counter(&self, folder: &Path) -> (PathBuf, PathBuf) {
        let name = Digest::of(self.path().as_os_str().as_bytes()).to_string();
        let machines = folder.parent().unwrap_or(folder);
        (machines.with_file_name("mountpoints").join(&name), folder.join(format!("mountpoint-{name}")))
    }

    fn is_in_use(&self, folder: &Path) -> Result<bool> {
        let (counter, _) = self.counter(folder);
        let found =
            if_present(counter.metadata()).context(|| format!("cannot examine {}", counter.display()))?;
        Ok(found.is_some_and(|found| found.nlink() > 1))
    }

    fn join(&self, folder: &Path) -> io::Result<()> {
        let (counter, link) = self.counter(folder);
        fs::create_dir_all(counter.with_file_name(""))?;
        // Its last user may remove the counter in between.
        while !link.try_exists()? && folder.try_exists()? {
            File::create(&counter)?;
            if_present(fs::hard_link(&counter, &link))?;
        }
        Ok(())
    }

    /// Returns whether the machine was the last to use the place.
    fn leave(&self, folder: &Path) -> Result<bool> {
        let (counter, link) = self.counter(folder);
        // First, so that of two machines that end at once, one sees that it is the last.
        let left =
            if_present(fs::remove_file(&link)).context(|| format!("cannot remove {}", link.display()))?;
        if left.is_none() || self.is_in_use(folder)? {
            return Ok(false);
        }
        remove_if_present(&counter).map(|()| true)
    }

    fn remove_if_empty(&self) -> rustix::io::Result<()> {
        let (flags, name) = (OFlags::PATH | OFlags::CLOEXEC, self.below.file_name().unwrap_or_default());
        let above = Path::new(".").join(self.below.parent().unwrap_or(&self.below));
        // The guest may have put a link on the way.
        let root = open(&self.root, flags, Mode::empty())?;
        let parent = openat2(root, above, flags, Mode::empty(), ResolveFlags::BENEATH)?;
        if self.is_folder {
            return unlinkat(parent, name, AtFlags::REMOVEDIR);
        }
        let file = statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let is_empty = FileType::from_raw_mode(file.st_mode).is_file() && file.st_size == 0;
        if is_empty { unlinkat(parent, name, AtFlags::empty()) } else { Ok(()) }
    }
}

/// `binds` has each outer one before those inside it.
pub fn list(folder: &Path, binds: &[Bind]) -> Result<()> {
    let mut listed = Vec::new();
    for (position, inner) in binds.iter().enumerate() {
        let mut outers = binds[..position].iter().rev();
        let around = outers
            .find_map(|outer| Some((outer, Path::new(&inner.target).strip_prefix(&outer.target).ok()?)));
        let Some((outer @ Bind { sharing: Sharing::Mount { writable, .. }, .. }, place)) = around else {
            continue;
        };
        count_earlier_machines(folder)?;
        for below in place.ancestors().filter(|below| below.file_name().is_some()) {
            let is_folder = below != place || inner.source.is_dir();
            let point = Mountpoint { root: outer.source.clone(), below: below.into(), is_folder };
            let absent = matches!(if_present(point.path().symlink_metadata()), Ok(None));
            if absent && !writable {
                let (inner, outer) = (&inner.target, &outer.target);
                return Err(Error::usage(format!("{inner} has no place in {outer}, which is read-only"))
                    .hint(format!(
                        "create {} first, or mount {outer} with `:rw`",
                        point.root.join(place).display()
                    )));
            }
            if absent || point.is_in_use(folder)? {
                listed.push(point);
            }
        }
    }
    if listed.is_empty() {
        return Ok(());
    }
    fs::write(folder.join(LIST), to_json(&listed)?)
        .and_then(|()| listed.iter().try_for_each(|point| point.join(folder)))
        .context(|| format!("cannot write in {}", folder.display()))
}

/// Once the machine in `folder` has ended.
pub fn remove_listed(folder: &Path) -> Result<()> {
    let (points, mut listed) = (read(folder)?, Vec::new());
    if !points.is_empty() {
        count_earlier_machines(folder)?;
    }
    for point in points {
        // Removing a place would take away what another machine has mounted there.
        listed.extend(point.leave(folder)?.then_some(point));
    }
    listed.sort_by_key(Mountpoint::path);
    listed.iter().rev().try_for_each(|point| match point.remove_if_empty() {
        // It has been filled, moved or replaced, and is no longer tmpl's.
        Err(Errno::NOTEMPTY | Errno::NOENT | Errno::NOTDIR | Errno::XDEV | Errno::LOOP | Errno::BUSY) => {
            Ok(())
        }
        other => other.context(|| format!("cannot remove the mount point {}", point.path().display())),
    })
}

/// An earlier tmpl wrote only the lists. This reads them all, once for each home.
fn count_earlier_machines(folder: &Path) -> Result<()> {
    let machines = folder.parent().unwrap_or(folder);
    let path = machines.with_file_name(COUNTED);
    let doing = || format!("cannot write {}", path.display());
    let mut counted = File::options().create(true).append(true).open(&path).context(doing)?;
    wait::lock(&counted, &path.display().to_string(), File::try_lock)?;
    if counted.metadata().context(doing)?.len() > 0 {
        return Ok(());
    }
    for other in names_in(machines)?.iter().map(|name| machines.join(name)).filter(|other| other.is_dir()) {
        let joined = read(&other)?.iter().try_for_each(|point| point.join(&other));
        joined.context(|| format!("cannot write in {}", other.display()))?;
    }
    counted.write_all(b"\n").context(doing)
}

/// A list that a crash has cut short names nothing.
fn read(folder: &Path) -> Result<Vec<Mountpoint>> {
    let bytes = if_present(fs::read(folder.join(LIST))).context(|| "cannot read the list of mount points")?;
    Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default())
}
