//! Where a guest's cgroup may go under v2: below the caller's, so that the caller's limits and its end hold for the
//! guest too, and only if that subtree is the caller's to manage. See <https://systemd.io/CGROUP_DELEGATION/>.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use rustix::fs::{Access, access, getxattr};
use rustix::process::geteuid;

use super::write;

/// A cgroup with processes in it cannot pass controllers on, so the caller's processes move into this child.
const LEAF: &str = "tmpl-callers";
const UNIT_TYPES: [&str; 6] = ["service", "scope", "slice", "socket", "mount", "swap"];
/// The system's systemd sets these on a unit with `Delegate=`. Only root can read the second, which is the older.
const MARKS: [&str; 2] = ["user.delegate", "trusted.delegate"];
/// Each round moves every process, but one may have forked meanwhile.
const ROUNDS: usize = 20;

/// The cgroup that the caller was given, though an earlier run may have moved it down.
pub fn given(cgroup: &Path) -> &Path {
    cgroup.parent().filter(|_| cgroup.ends_with(LEAF)).unwrap_or(cgroup)
}

/// Has `cgroup` pass these controllers on, as far as it may. Returns whether its children get any.
pub fn enable(cgroup: &Path, top: &Path, wanted: &[&str]) -> bool {
    let listed = |file: &str| {
        let text = fs::read_to_string(cgroup.join(file)).unwrap_or_default();
        wanted.iter().filter(|name| text.split_whitespace().any(|word| word == **name)).collect::<Vec<_>>()
    };
    let control = cgroup.join("cgroup.subtree_control");
    let available = listed("cgroup.controllers");
    if available.is_empty() || access(&control, Access::WRITE_OK).is_err() || !is_delegated(cgroup, top) {
        return false;
    }
    let request: String = available.iter().map(|name| format!("+{name} ")).collect();
    let pass_on = |_| (is_root(cgroup) || vacate(cgroup)) && write(&control, &request).is_ok();
    listed("cgroup.subtree_control") == available
        || (!is_a_containers(cgroup, top) && (0..ROUNDS).any(pass_on))
}

/// A container's runtime starts later processes in the container's cgroup, or in that of its first process. One that
/// passes controllers on admits none, and a tmpl that is killed could not undo that. Docker's has `Delegate=yes` too.
fn is_a_containers(cgroup: &Path, top: &Path) -> bool {
    let processes = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    !is_root(cgroup) && (cgroup == top || processes.lines().any(|pid| pid == "1"))
}

fn is_delegated(cgroup: &Path, top: &Path) -> bool {
    for folder in cgroup.ancestors().take_while(|folder| folder.starts_with(top)) {
        if is_marked(folder) || is_handed_over(folder) {
            return true;
        }
        // The nearest unit decides: `user@.service` is delegated too, but to the user's own systemd.
        if folder.extension().is_some_and(|kind| UNIT_TYPES.iter().any(|unit| kind == *unit)) {
            return users_systemd_delegates(folder).unwrap_or(false);
        }
    }
    // With no systemd, a container has all that it sees. On a host, another init may own a cgroup below the root.
    !Path::new("/run/systemd/system").exists() && (cgroup == top || !is_root(top))
}

fn is_marked(cgroup: &Path) -> bool {
    MARKS.into_iter().any(|name| {
        let mut value = [0];
        getxattr(cgroup, name, &mut value).is_ok() && value == *b"1"
    })
}

/// A user's systemd marks none of its units, so it is asked. That takes as long as a fork, and is spared where the
/// answer is plain.
fn users_systemd_delegates(unit: &Path) -> Option<bool> {
    let user = unit
        .parent()?
        .iter()
        .find_map(|name| name.to_str()?.strip_prefix("user@")?.strip_suffix(".service"))?;
    let (runtime, name) = (Path::new("/run/user").join(user), unit.file_name()?.to_str()?);
    // systemd escapes a name that could be taken for one of the kernel's files.
    let name = name.strip_prefix('_').unwrap_or(name);
    if unit.join(LEAF).exists() {
        return Some(true);
    }
    let transient = fs::read_to_string(runtime.join("systemd/transient").join(name));
    if transient.is_ok_and(|settings| !settings.contains("\nDelegate")) {
        return Some(false);
    }
    let mut show = Command::new("systemctl");
    show.args(["--user", "show", "--property=Delegate", "--", name]);
    let shown = show.env("XDG_RUNTIME_DIR", runtime).env_remove("DBUS_SESSION_BUS_ADDRESS").output().ok()?;
    Some(shown.stdout == b"Delegate=yes\n")
}

/// The kernel's own way to delegate: the folder is given to an ordinary user.
fn is_handed_over(cgroup: &Path) -> bool {
    let user = geteuid();
    let is_ours = |folder: &Path| fs::metadata(folder).is_ok_and(|found| found.uid() == user.as_raw());
    !user.is_root() && is_ours(cgroup) && !cgroup.parent().is_some_and(is_ours)
}

/// The host's root, which may have both processes and children. A namespace's root is not one.
fn is_root(cgroup: &Path) -> bool {
    !cgroup.join("cgroup.type").exists()
}

/// Returns whether it was empty already.
fn vacate(cgroup: &Path) -> bool {
    let Ok(processes) = fs::read_to_string(cgroup.join("cgroup.procs")) else { return false };
    // Another run may have made it, and a process may have ended. The next round shows what is left.
    _ = fs::create_dir(cgroup.join(LEAF));
    processes.lines().for_each(|pid| _ = write(&cgroup.join(LEAF).join("cgroup.procs"), pid));
    processes.is_empty()
}
