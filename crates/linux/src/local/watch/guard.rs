//! While the project is a mount of its own, catches the calls that would go otherwise if it were a plain folder.

use std::io;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Statx, StatxFlags, statx};
use serde::{Deserialize, Serialize};
use tmpl_agent::Reply;
use tmpl_sys::PausedCall;

use super::caller;
use super::calls::{Effect, Operand};
use crate::local::channel::Channel;

/// The call waits until tmpl answers, or closes the channel.
#[derive(Serialize, Deserialize)]
pub enum Alarm {
    /// `rm` has emptied the project's folder, and is about to remove that too.
    RemovesMount,
    /// What the job does, which it can only do with no mount.
    Unfit(String),
}

pub struct Guard {
    pub channel: Channel,
    /// The ids of the project's mount, and of the one that it stands on.
    inner: u64,
    outer: u64,
    /// The inodes of the folders above it.
    above: Vec<u64>,
}

impl Guard {
    pub fn new(channel: Channel, mount: &Path) -> io::Result<Self> {
        let found =
            mount.ancestors().map(|folder| examine(folder.as_os_str().as_encoded_bytes(), AtFlags::empty()));
        let found = found.collect::<io::Result<Vec<_>>>()?;
        let [own, above @ ..] = &found[..] else { return Err(io::ErrorKind::InvalidInput.into()) };
        let outer = above.first().map_or(0, |folder| folder.stx_mnt_id);
        Ok(Self { channel, inner: own.stx_mnt_id, outer, above: above.iter().map(|it| it.stx_ino).collect() })
    }

    pub fn look(&self, call: &PausedCall, operands: [Option<Operand>; 2]) -> io::Result<()> {
        let [Some(from), to] = operands else { return Ok(()) };
        let Some((source, folder)) = locate(call, from)? else { return Ok(()) };
        let follows = if from.follows { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
        // What cannot be examined fails the call in any case.
        let Ok(found) = examine(&source, follows) else { return Ok(()) };
        let mount_of = |folder: &[u8]| examine(folder, AtFlags::empty()).ok().map(|it| it.stx_mnt_id);
        let is_folder = FileType::from_raw_mode(found.stx_mode.into()).is_dir();
        let is_inside = found.stx_mnt_id == self.inner;
        let is_top = is_folder && is_inside && mount_of(&folder) != Some(self.inner);
        let is_above = found.stx_mnt_id == self.outer && self.above.contains(&found.stx_ino);

        let alarm = match to.map(|to| locate(call, to)).transpose()?.flatten() {
            None if is_top && caller::name(call.thread) == "rm" => Alarm::RemovesMount,
            None if is_top => Alarm::Unfit("removes the project's folder".into()),
            None => return Ok(()),
            Some(_) if is_top || is_above => Alarm::Unfit("moves the project's folder".into()),
            Some((_, target)) => {
                let ends = [Some(found.stx_mnt_id), mount_of(&target)];
                let crosses = ends.contains(&Some(self.inner)) && ends.contains(&Some(self.outer));
                // overlayfs renames no folder of a lower layer, and only those have one link.
                let is_lower = is_folder && found.stx_nlink == 1 && ends == [Some(self.inner); 2];
                match from.effect {
                    _ if !crosses && !is_lower => return Ok(()),
                    // It copies what it cannot rename.
                    Effect::Moves if caller::name(call.thread) == "mv" => return Ok(()),
                    Effect::Moves => {
                        Alarm::Unfit("renames a folder of the project, or a file into or out of it".into())
                    }
                    _ => Alarm::Unfit("makes a hard link into or out of the project".into()),
                }
            }
        };
        self.channel.send(&Reply::Ok(alarm), &[])?;
        self.channel.receive::<()>().map(drop)
    }
}

/// Whether the guard must see this call. `unlinkat` counts only for a folder.
pub fn concerns(number: i64, operands: [Option<Operand>; 2]) -> bool {
    #[cfg(target_arch = "x86_64")]
    if number == libc::SYS_rmdir {
        return true;
    }
    number == libc::SYS_unlinkat || operands[1].is_some()
}

/// Paths by which this process reaches the operand, and its folder.
fn locate(call: &PausedCall, operand: Operand) -> io::Result<Option<(Vec<u8>, Vec<u8>)>> {
    let Some(path) = operand.path.map(|address| caller::path(call, address)).transpose()?.flatten() else {
        return Ok(None);
    };
    let start = if path.starts_with(b"/") { "root".to_owned() } else { caller::descriptor(operand.start) };
    let mut whole = [format!("/proc/{}/{start}/", call.thread).as_bytes(), &path].concat();
    while whole.pop_if(|byte| *byte == b'/').is_some() {}
    let folder = whole[..whole.iter().rposition(|&byte| byte == b'/').unwrap_or(0)].to_vec();
    Ok(Some((whole, folder)))
}

/// From what the kernel has at hand, so that it counts as no look at a project file.
fn examine(path: &[u8], flags: AtFlags) -> io::Result<Statx> {
    let wanted = StatxFlags::TYPE | StatxFlags::NLINK | StatxFlags::INO | StatxFlags::MNT_ID;
    Ok(statx(CWD, path, flags | AtFlags::STATX_DONT_SYNC, wanted)?)
}
