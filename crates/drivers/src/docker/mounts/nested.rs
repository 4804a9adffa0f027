//! Mounts inside mounts: the host's own, and those that the guest is given.
//!
//! Before Engine 25, and on Podman, "read-only" covers only the top of a recursive bind. So each submount
//! is bound again, read-only, and the guest's mount table must then show that none was missed.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};

use tmpl_backend::{Mount, Spec};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::if_present;

use super::targets;

/// The daemon mounts these in every container.
const DAEMON_FILES: [&str; 3] = ["/etc/hosts", "/etc/hostname", "/etc/resolv.conf"];

pub struct MountPoint {
    pub path: PathBuf,
    writable: bool,
}

/// The mounts in a `/proc/self/mountinfo`, less those that a later one covers.
pub fn mount_table(text: &[u8]) -> Vec<MountPoint> {
    let mut table: Vec<MountPoint> = Vec::new();
    for line in text.split(|&byte| byte == b'\n') {
        let mut fields = line.split(|&byte| byte == b' ').skip(4);
        let (Some(path), Some(options)) = (fields.next().map(unescape), fields.next()) else { continue };
        // The root may be listed late, and covers nothing.
        table.retain(|earlier| path == Path::new("/") || !earlier.path.starts_with(&path));
        table.push(MountPoint { path, writable: !options.starts_with(b"ro") });
    }
    table
}

/// The kernel writes a space, a tab, a newline and a backslash in octal.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        match part.get(..3).and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()) {
            Some(byte) => path.extend([&[byte], &part[3..]].concat()),
            None => path.extend([b"\\", part].concat()),
        }
    }
    OsString::from_vec(path).into()
}

/// The host's mounts beneath a read-only mount, as far as the guest would see them.
pub fn read_only_submounts(mount: &Mount, spec: &Spec) -> Result<Vec<Mount>> {
    if mount.writable {
        return Ok(Vec::new());
    }
    // A Mac has no such file, and its share is one file system.
    let text = if_present(fs::read("/proc/self/mountinfo")).context(|| "cannot list the host's mounts")?;
    let submount = |MountPoint { path, .. }| {
        let below = path.strip_prefix(&mount.source).ok()?.to_str().filter(|below| !below.is_empty())?;
        let target = format!("{}/{below}", mount.target);
        let shown = innermost(targets(spec), Path::new(&target)) == Some(&mount.target);
        shown.then(|| Mount { source: path.clone(), target, ..mount.clone() })
    };
    Ok(mount_table(&text.unwrap_or_default()).into_iter().filter_map(submount).collect())
}

/// `real` has the guest's own paths for `targets`, with no links in them.
pub fn require_read_only(mounts: &[Mount], real: &[PathBuf], table: &[MountPoint]) -> Result<()> {
    for MountPoint { path, .. } in table.iter().filter(|entry| entry.writable) {
        let Some(top) = innermost(real.iter(), path) else { continue };
        let mut owners = mounts.iter().zip(real);
        let Some((mount, _)) = owners.find(|(mount, real)| *real == top && !mount.writable) else { continue };
        if !DAEMON_FILES.iter().any(|file| path == Path::new(file)) {
            let source = mount.source.join(path.strip_prefix(top).unwrap_or(path));
            return Err(Error::usage(format!("Docker cannot make {} read-only", source.display()))
                .detail("the daemon has another file system mounted there")
                .hint("mount a folder that does not contain it, or use `tmpl fork` and `tmpl cp`"));
        }
    }
    Ok(())
}

/// Makes the mount points that lie in the user's folders, since the daemon would make them as root.
pub fn make_mount_points(spec: &Spec) -> Result<()> {
    let mounts = spec.sandbox.mounts.iter().map(|mount| (mount.target.as_str(), mount.source.is_dir()));
    let caches = spec.sandbox.caches.iter().map(|cache| (cache.path.as_str(), true));
    for (target, is_folder) in mounts.chain(caches).chain(DAEMON_FILES.map(|file| (file, false))) {
        let target = Path::new(target);
        let outer = target.parent().and_then(|parent| innermost(targets(spec), parent));
        let Some(mount) = spec.sandbox.mounts.iter().find(|mount| Some(&*mount.target) == outer) else {
            continue;
        };
        let mut names = target.strip_prefix(&mount.target).unwrap_or(target).iter().peekable();
        let mut path = mount.source.clone();
        while let Some(name) = names.next() {
            path.push(name);
            let doing = || format!("cannot mount {} at {}", target.display(), path.display());
            let refuse = |why: &str, hint: &str| Err(Error::usage(format!("{}: {why}", doing())).hint(hint));
            match if_present(path.symlink_metadata()).context(doing)? {
                Some(found) if found.is_symlink() => return refuse("it is a link", "name where it leads"),
                Some(_) => {}
                None if mount.writable => {
                    create(&path, is_folder || names.peek().is_some()).context(doing)?
                }
                None => return refuse("it is missing from a read-only mount", "create it first"),
            }
        }
    }
    Ok(())
}

/// Under root, the new entry goes to the owner of its folder.
fn create(path: &Path, is_folder: bool) -> io::Result<()> {
    match if is_folder { fs::create_dir(path) } else { File::create_new(path).map(drop) } {
        // Another fork is starting too.
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        Ok(()) if rustix::process::geteuid().is_root() => {
            let folder = fs::metadata(path.parent().unwrap_or(path))?;
            lchown(path, Some(folder.uid()), Some(folder.gid()))
        }
        made => made,
    }
}

/// The mount that `path` is in.
fn innermost<P: AsRef<Path>>(targets: impl Iterator<Item = P>, path: &Path) -> Option<P> {
    targets.filter(|target| path.starts_with(target)).max_by_key(|target| target.as_ref().iter().count())
}
