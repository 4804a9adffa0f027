//! Limits on memory, cores and processes, under cgroup v1 or v2. A limit that this user may not set
//! is left out and reported, never pretended.

mod delegation;

use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Access, access};
use tmpl_base::error::{Context, Result};
use tmpl_base::fs::if_present;

use super::protocol::Hierarchy;

/// In a machine's folder. It is written before they are made, so that a sweep finds them all.
const LIST: &str = "cgroups";
const CONTROLLERS: [&str; 3] = ["memory", "cpu", "pids"];
/// Java looks for these as well.
const ALSO_SHOWN: [&str; 2] = ["cpuacct", "cpuset"];
const PERIOD: u32 = 100_000;

#[derive(Clone, Copy)]
pub struct Limits {
    pub memory_bytes: u64,
    pub cores: u32,
    pub processes: u32,
}

pub struct Cgroup {
    path: PathBuf,
    unified: bool,
    /// The controllers whose limit is set, and "swap".
    pub enforces: Vec<&'static str>,
}

/// tmpl's own cgroup in one hierarchy.
struct Membership {
    path: PathBuf,
    /// Where the hierarchy is mounted.
    top: PathBuf,
    /// As in a `Hierarchy`.
    controllers: String,
    /// Those of them that tmpl sets a limit with.
    wanted: Vec<&'static str>,
}

/// The cgroups that tmpl was started in. Guests stay within them.
pub struct CallerCgroups(Vec<Membership>);

impl CallerCgroups {
    pub fn find() -> Self {
        let read = |file| fs::read_to_string(file).unwrap_or_default();
        Self(memberships(&read("/proc/self/mountinfo"), &read("/proc/self/cgroup")))
    }

    /// The lowest limit on the caller's memory, which no guest can pass.
    pub fn memory_bytes(&self) -> u64 {
        let Some(own) = self.0.iter().find(|own| own.wanted.contains(&"memory")) else { return u64::MAX };
        let name = if own.is_unified() { "memory.max" } else { "memory.limit_in_bytes" };
        let folders = own.path.ancestors().take_while(|folder| folder.starts_with(&own.top));
        let limits =
            folders.filter_map(|folder| fs::read_to_string(folder.join(name)).ok()?.trim().parse().ok());
        limits.min().unwrap_or(u64::MAX)
    }

    /// Makes as many of a machine's cgroups as this user may.
    pub fn create(&self, folder: &Path, id: &str, limits: Limits) -> Result<(Vec<Cgroup>, Vec<Hierarchy>)> {
        let planned: Vec<_> = self.0.iter().map(|own| own.child(&format!("tmpl-{id}"))).collect();
        let list: Vec<_> = planned.iter().flatten().map(|group| group.path.as_os_str().as_bytes()).collect();
        fs::write(folder.join(LIST), list.join(&b'\n'))
            .context(|| format!("cannot write in {}", folder.display()))?;
        let (mut groups, mut hierarchies) = (Vec::new(), Vec::new());
        for (Membership { path, controllers, .. }, group) in self.0.iter().zip(planned) {
            let made = group.filter(|group| fs::create_dir(&group.path).is_ok());
            let own = made.is_some().then_some(groups.len());
            hierarchies.push(Hierarchy { controllers: controllers.clone(), callers: path.clone(), own });
            groups.extend(made);
        }
        groups.iter_mut().for_each(|group| group.limit(limits));
        Ok((groups, hierarchies))
    }
}

impl Membership {
    fn is_unified(&self) -> bool {
        self.controllers.is_empty()
    }

    /// Absent if no child of it could have a limit.
    fn child(&self, name: &str) -> Option<Cgroup> {
        let (unified, parent) = (self.is_unified(), delegation::given(&self.path));
        let allowed = if unified {
            delegation::enable(parent, &self.top, &self.wanted)
        } else {
            !self.wanted.is_empty() && access(parent, Access::WRITE_OK).is_ok()
        };
        allowed.then(|| Cgroup { path: parent.join(name), unified, enforces: self.wanted.clone() })
    }
}

pub async fn remove_listed(folder: &Path) -> Result<()> {
    let list =
        if_present(fs::read_to_string(folder.join(LIST))).context(|| "cannot read the list of cgroups")?;
    for path in list.unwrap_or_default().lines().map(Path::new).filter(|path| path.exists()) {
        // The kernel takes a moment to notice that a cgroup's last process has gone.
        let mut tries_left = 2_000;
        while let Err(error) = if_present(fs::remove_dir(path)) {
            if error.kind() != io::ErrorKind::ResourceBusy || tries_left == 0 {
                return Err(error).context(|| format!("cannot remove the cgroup {}", path.display()));
            }
            tries_left -= 1;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
    Ok(())
}

/// How many processes the out-of-memory killer has ended.
pub fn memory_kills(events: &Path) -> u64 {
    let text = fs::read_to_string(events).unwrap_or_default();
    text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}

impl Cgroup {
    /// Writing "0" to this joins the cgroup. Under v1 `tasks` avoids a global lock.
    pub fn entrance(&self) -> PathBuf {
        self.path.join(if self.unified { "cgroup.procs" } else { "tasks" })
    }

    /// The file for `memory_kills`, if this cgroup limits memory.
    pub fn memory_events(&self) -> Option<PathBuf> {
        let name = if self.unified { "memory.events" } else { "memory.oom_control" };
        self.enforces.contains(&"memory").then(|| self.path.join(name))
    }

    fn limit(&mut self, Limits { memory_bytes, cores, processes }: Limits) {
        let quota = u64::from(cores) * u64::from(PERIOD);
        if self.enforces.contains(&"memory") {
            self.enforces.push("swap");
        }
        self.enforces.retain(|&controller| {
            let (file, value) = match (controller, self.unified) {
                ("memory", true) => ("memory.max", memory_bytes.to_string()),
                ("memory", false) => ("memory.limit_in_bytes", memory_bytes.to_string()),
                ("swap", true) => ("memory.swap.max", "0".to_owned()),
                ("swap", false) => ("memory.memsw.limit_in_bytes", memory_bytes.to_string()),
                ("cpu", true) => ("cpu.max", format!("{quota} {PERIOD}")),
                ("cpu", false) => ("cpu.cfs_quota_us", quota.to_string()),
                _ => ("pids.max", processes.to_string()),
            };
            write(&self.path.join(file), &value).is_ok()
        });
    }
}

pub fn write(file: &Path, value: &str) -> io::Result<()> {
    fs::File::options().write(true).open(file)?.write_all(value.as_bytes())
}

/// In each hierarchy that has a controller to set or to show.
fn memberships(mountinfo: &str, cgroups: &str) -> Vec<Membership> {
    let cgroups: Vec<_> =
        cgroups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')).collect();
    let listed = |list: &str, name: &str| list.split(',').any(|word| word == name);
    let in_v1 = |name: &&str| cgroups.iter().any(|(list, _)| listed(list, name));
    let membership = |&(list, path): &(&str, &str)| {
        let unified = list.is_empty();
        let wanted: Vec<_> =
            CONTROLLERS.into_iter().filter(|c| if unified { !in_v1(c) } else { listed(list, c) }).collect();
        let first = wanted.first().copied().or(ALSO_SHOWN.into_iter().find(|c| listed(list, c)))?;
        let (path, top) = mountinfo.lines().find_map(|line| {
            let (mount, source) = line.split_once(" - ")?;
            let fits = match source.split(' ').collect::<Vec<_>>()[..] {
                ["cgroup2", ..] => unified,
                ["cgroup", _, options] => !unified && listed(options, first),
                _ => false,
            };
            let mut fields = mount.split(' ').skip(3).filter(|_| fits);
            let below = Path::new(path).strip_prefix(fields.next()?).ok()?;
            fields.next().map(|top| (Path::new(top).join(below), PathBuf::from(top)))
        })?;
        Some(Membership { path, top, controllers: list.to_owned(), wanted })
    };
    cgroups.iter().filter_map(membership).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hybrid_host_takes_each_controller_from_where_it_is() {
        let mounts = "1 0 0:1 /box /cg/cpu,cpuacct rw shared:2 - cgroup cgroup rw,cpu,cpuacct\n\
                      2 0 0:2 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n\
                      3 0 0:3 / /cg/unified rw - cgroup2 cgroup2 rw\n\
                      4 0 0:4 / /cg/blkio rw - cgroup cgroup rw,blkio\n";
        let found = memberships(mounts, "4:blkio:/\n3:cpuset:/\n2:cpu,cpuacct:/box/a\n0::/user.slice/b:c\n");
        assert_eq!(
            found.into_iter().map(|own| (own.is_unified(), own.path, own.wanted)).collect::<Vec<_>>(),
            [
                (false, "/cg/cpuset".into(), vec![]),
                (false, "/cg/cpu,cpuacct/a".into(), vec!["cpu"]),
                (true, "/cg/unified/user.slice/b:c".into(), vec!["memory", "pids"])
            ]
        );
    }
}
