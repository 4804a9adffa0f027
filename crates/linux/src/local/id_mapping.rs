//! How guest users map to the host's. Layers carry this in their owners and overlay attributes, and
//! mounting them under another identity would bring deleted files back, so a store has exactly one.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, getegid, geteuid};
use serde::{Deserialize, Serialize};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::{if_present, write_durably};
use tmpl_base::json::{read_versioned, to_json};

const FORMAT: u32 = 1;
/// Enough for `nobody`, which is 65534.
const IDS: u32 = 65_535;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    format: u32,
    /// Overlay attributes are under `user.` rather than `trusted.`.
    pub user_xattr: bool,
    /// Absent for root, whose guests need no user namespace.
    pub map: Option<IdMap>,
}

/// The guest's root is the user; its other users are a subordinate range.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdMap {
    uid: u32,
    gid: u32,
    first_subuid: u32,
    first_subgid: u32,
}

impl Identity {
    pub fn of_this_user() -> Result<Self> {
        let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
        if uid == 0 {
            // Root of somebody's user namespace may not write `trusted.` attributes.
            let nested =
                fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| !map.contains("4294967295"));
            return Ok(Self { format: FORMAT, user_xattr: nested, map: None });
        }
        let name = tmpl_sys::user_name(uid).unwrap_or_else(|| uid.to_string());
        let first_subuid = subordinate("/etc/subuid", &name, uid)?;
        let first_subgid = subordinate("/etc/subgid", &name, uid)?;
        Ok(Self {
            format: FORMAT,
            user_xattr: true,
            map: Some(IdMap { uid, gid, first_subuid, first_subgid }),
        })
    }

    /// Records this as the store's identity, or checks it against the one recorded.
    pub fn claim(&self, file: &Path) -> Result<()> {
        let shown = file.display().to_string();
        let Some(bytes) = if_present(fs::read(file)).context(|| format!("cannot read {shown}"))? else {
            return write_durably(file, &to_json(self)?);
        };
        if read_versioned::<Self>(&bytes, FORMAT, &shown)? != *self {
            return Err(Error::usage(format!(
                "{shown} says that this store has another user or other subuids"
            ))
            .hint("run tmpl as the user who made it, or set TMPL_HOME to a new folder"));
        }
        Ok(())
    }
}

impl IdMap {
    pub fn apply(&self, pid: Pid) -> Result<()> {
        let start = |program: &'static str, own: u32, first: u32| {
            let numbers =
                [pid.as_raw_pid() as u32, 0, own, 1, 1, first, IDS].map(|number| number.to_string());
            let mut command = Command::new(program);
            (program, command.args(numbers).stdin(Stdio::null()).stderr(Stdio::piped()).spawn())
        };
        let both = [
            start("newuidmap", self.uid, self.first_subuid),
            start("newgidmap", self.gid, self.first_subgid),
        ];
        both.map(|(program, child)| match child.and_then(|child| child.wait_with_output()) {
            Ok(output) if output.status.success() => Ok(()),
            Ok(output) => Err(Error::usage(String::from_utf8_lossy(&output.stderr).trim()).hint(format!(
                "{program} must be setuid root, and /etc/subuid and /etc/subgid must name you"
            ))),
            Err(error) => Err(Error::usage(format!("a user who is not root needs {program}: {error}"))
                .hint("install it: `sudo apt-get install uidmap`, or `shadow-utils` on Fedora")),
        })
        .into_iter()
        .collect()
    }
}

fn subordinate(file: &str, name: &str, uid: u32) -> Result<u32> {
    let text = if_present(fs::read_to_string(file)).context(|| format!("cannot read {file}"))?;
    let first =
        text.unwrap_or_default().lines().find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
            [owner, first, count] if owner == name || owner.parse() == Ok(uid) => {
                first.parse().ok().filter(|_| count.trim().parse::<u32>().is_ok_and(|count| count >= IDS))
            }
            _ => None,
        });
    first.ok_or_else(|| {
        Error::usage(format!("{file} gives `{name}` no range of 65536 ids, which a guest's users need")).hint(format!(
            "pick a free range and run `sudo usermod --add-subuids 200000-265535 --add-subgids 200000-265535 {name}`"
        ))
    })
}
