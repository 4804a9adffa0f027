//! Limits on memory, cores and processes, under cgroup v1 or v2. A limit that this user may not set
//! is left out and reported, never pretended.

use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Access, access};

use crate::error::{Context, Result};
use crate::store::if_present;

/// In a machine's folder. It is written before they are made, so that a sweep finds them all.
const LIST: &str = "cgroups";
const CONTROLLERS: [&str; 3] = ["memory", "cpu", "pids"];
const PERIOD: u32 = 100_000;

#[derive(Clone, Copy)]
pub struct Limits {
    pub memory_bytes: u64,
    pub cores: u32,
    pub processes: u32,
}

#[derive(Debug, PartialEq)]
pub struct Cgroup {
    path: PathBuf,
    unified: bool,
    /// The controllers whose limit is set, and "swap".
    pub enforces: Vec<&'static str>,
}

/// Makes as many of a machine's cgroups as this user may.
pub fn create(folder: &Path, id: &str, limits: Limits) -> Result<Vec<Cgroup>> {
    let read = |file| fs::read_to_string(file).unwrap_or_default();
    let mut groups = own_groups(&read("/proc/self/mountinfo"), &read("/proc/self/cgroup"));
    groups.retain_mut(|(group, top)| group.choose_parent(top));
    let mut groups: Vec<_> = groups.into_iter().map(|(group, _)| group).collect();
    groups.iter_mut().for_each(|group| group.path.push(format!("tmpl-{id}")));

    let list: Vec<_> = groups.iter().map(|group| group.path.as_os_str().as_bytes()).collect();
    fs::write(folder.join(LIST), list.join(&b'\n'))
        .context(|| format!("cannot write in {}", folder.display()))?;
    groups.retain(|group| fs::create_dir(&group.path).is_ok());
    groups.iter_mut().for_each(|group| group.limit(limits));
    Ok(groups)
}

pub async fn remove_listed(folder: &Path) -> Result<()> {
    let list =
        if_present(fs::read_to_string(folder.join(LIST))).context(|| "cannot read the list of cgroups")?;
    for path in list.unwrap_or_default().lines().map(Path::new).filter(|path| path.exists()) {
        // The kernel takes a moment to notice that a cgroup's last process has gone.
        let mut patience = 2_000;
        while let Err(error) = if_present(fs::remove_dir(path)) {
            if error.kind() != io::ErrorKind::ResourceBusy || patience == 0 {
                return Err(error).context(|| format!("cannot remove the cgroup {}", path.display()));
            }
            patience -= 1;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
    Ok(())
}

/// How many processes the kernel has killed for want of memory.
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

    /// Moves `path` to where a child can have limits. Under v2 a cgroup with processes in it cannot
    /// pass controllers on, so that is the nearest ancestor that does.
    fn choose_parent(&mut self, top: &Path) -> bool {
        let writable = |path: &Path| access(path, Access::WRITE_OK).is_ok();
        if !self.unified {
            return writable(&self.path);
        }
        let passed_on = |folder: &Path| {
            let control = folder.join("cgroup.subtree_control");
            if folder == top {
                // On a host with no systemd nobody has enabled them. Reading back tells how this went.
                self.enforces.iter().for_each(|name| _ = write(&control, &format!("+{name}")));
            }
            let enabled = fs::read_to_string(control).unwrap_or_default();
            self.enforces.iter().any(|name| enabled.split_whitespace().any(|word| word == *name))
        };
        let mut ancestors = self.path.ancestors().take_while(|folder| folder.starts_with(top));
        let parent = ancestors.find(|folder| writable(&folder.join("cgroup.procs")) && passed_on(folder));
        parent.map(Path::to_owned).map(|parent| self.path = parent).is_some()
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

/// This process's cgroup in each hierarchy that has a wanted controller, with that hierarchy's mount.
fn own_groups(mountinfo: &str, memberships: &str) -> Vec<(Cgroup, PathBuf)> {
    let memberships: Vec<_> =
        memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')).collect();
    let listed = |list: &str, name: &str| list.split(',').any(|word| word == name);
    let in_v1 = |name: &&str| memberships.iter().any(|(list, _)| listed(list, name));
    let mut groups = Vec::new();
    for &(list, path) in &memberships {
        let unified = list.is_empty();
        let enforces: Vec<_> =
            CONTROLLERS.into_iter().filter(|c| if unified { !in_v1(c) } else { listed(list, c) }).collect();
        let Some(first) = enforces.first() else { continue };
        let mounted = mountinfo.lines().find_map(|line| {
            let (mount, source) = line.split_once(" - ")?;
            let fits = match source.split(' ').collect::<Vec<_>>()[..] {
                ["cgroup2", ..] => unified,
                ["cgroup", _, options] => !unified && listed(options, first),
                _ => false,
            };
            let mut fields = mount.split(' ').skip(3).filter(|_| fits);
            let below = Path::new(path).strip_prefix(fields.next()?).ok()?;
            fields.next().map(|top| (Path::new(top).join(below), PathBuf::from(top)))
        });
        groups.extend(mounted.map(|(path, top)| (Cgroup { path, unified, enforces }, top)));
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(mountinfo: &str, memberships: &str) -> Vec<(PathBuf, bool, Vec<&'static str>)> {
        own_groups(mountinfo, memberships).into_iter().map(|(g, _)| (g.path, g.unified, g.enforces)).collect()
    }

    #[test]
    fn a_hybrid_host_takes_each_controller_from_where_it_is() {
        let mounts = "1 0 0:1 /box /cg/cpu,cpuacct rw shared:2 - cgroup cgroup rw,cpu,cpuacct\n\
                      2 0 0:2 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n\
                      3 0 0:3 / /cg/unified rw - cgroup2 cgroup2 rw\n";
        assert_eq!(
            found(mounts, "3:cpuset:/\n2:cpu,cpuacct:/box/a\n0::/user.slice/b:c\n"),
            [
                ("/cg/cpu,cpuacct/a".into(), false, vec!["cpu"]),
                ("/cg/unified/user.slice/b:c".into(), true, vec!["memory", "pids"])
            ]
        );
    }
}
