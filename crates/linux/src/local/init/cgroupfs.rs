//! The guest's `/sys/fs/cgroup`, where runtimes read how much memory they may plan for. It is read-only, and
//! shows no other guest's cgroup. Where the init limits memory, plain files stand in for the kernel's.
//!
//! Java believes none of it unless the mount table has a real mount of each hierarchy, even of those that limit
//! nothing. So the caller's cgroups are mounted too, and then covered.

use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::mount::{mount, mount_bind};
use tmpl_base::fs::if_present;

use super::memory_limit;
use super::mounts::{SAFE, make_read_only};
use crate::local::protocol::{Hierarchy, Layout};

/// The working folder is the guest's root.
const TOP: &str = "sys/fs/cgroup";
/// How cgroup v1 says that there is no limit.
const UNLIMITED: u64 = i64::MAX as u64 & !0xfff;
/// Under v2, these would tell of the caller's other processes. Runtimes do without them.
const CALLERS_USAGE: [&str; 2] = ["memory.current", "memory.stat"];

/// What stands in for a memory cgroup.
struct Monitored {
    limit: String,
    events: PathBuf,
}

/// `joined` says which of the layout's cgroups this process is in.
pub fn show(layout: &Layout, joined: &[bool]) -> io::Result<()> {
    if !Path::new(TOP).is_dir() {
        return Ok(());
    }
    // Runtimes append the paths in /proc/self/cgroup, which this makes `/`.
    tmpl_sys::leave_cgroup_namespace()?;
    let own =
        |position: Option<usize>| layout.cgroups[position.filter(|&position| joined[position])?].parent();
    let monitored = own(layout.memory_cgroup).is_none().then(|| Monitored {
        limit: layout.memory_bytes.to_string(),
        events: layout.folder.join(memory_limit::EVENTS),
    });
    let hierarchies: Vec<_> = layout.hierarchies.iter().map(|each| (each, own(each.own))).collect();
    match hierarchies[..] {
        [] => monitored.as_ref().map_or(Ok(()), stand_in_for_v2),
        [(only, own)] if only.controllers.is_empty() => v2(own.unwrap_or(&only.callers), monitored),
        _ => v1(&hierarchies, monitored),
    }?;
    make_read_only(TOP)
}

fn v2(cgroup: &Path, monitored: Option<Monitored>) -> io::Result<()> {
    mount_bind(cgroup, TOP)?;
    let Some(monitored) = monitored else { return Ok(()) };
    let file = |name| Path::new(TOP).join(name);
    let has_children = fs::metadata(TOP)?.nlink() > 2;
    if has_children || !file("memory.max").exists() {
        return make_read_only(TOP).and_then(|()| stand_in_for_v2(&monitored));
    }
    // Only files are covered where that will do, since .NET and newer Java ask for the type of the file system.
    let source = "dev/.memory.max";
    fs::write(source, monitored.limit + "\n")?;
    mount_bind(source, file("memory.max"))?;
    fs::remove_file(source)?;
    mount_bind(monitored.events, file("memory.events"))?;
    CALLERS_USAGE.into_iter().try_for_each(|name| Ok(mount_bind("dev/null", file(name))?))
}

fn stand_in_for_v2(Monitored { limit, events }: &Monitored) -> io::Result<()> {
    mount_tmpfs()?;
    let files = [
        ("cgroup.controllers", "memory"),
        ("memory.max", limit),
        ("memory.high", "max"),
        ("memory.swap.max", "0"),
        ("memory.events", ""),
    ];
    write_files(Path::new(TOP), &files)?;
    Ok(mount_bind(events, Path::new(TOP).join("memory.events"))?)
}

/// Each hierarchy comes with the guest's own cgroup in it, if it has one.
fn v1(hierarchies: &[(&Hierarchy, Option<&Path>)], monitored: Option<Monitored>) -> io::Result<()> {
    mount_tmpfs()?;
    let top = Path::new(TOP);
    let place = |Hierarchy { controllers, .. }: &Hierarchy| {
        top.join(if controllers.is_empty() { "unified" } else { controllers })
    };
    for (hierarchy, _) in hierarchies {
        let names = &hierarchy.controllers;
        fs::create_dir(place(hierarchy))?;
        if names.contains(',') {
            names.split(',').try_for_each(|name| symlink(names, top.join(name)))?;
        }
    }
    if let Some(Monitored { limit, .. }) = &monitored {
        let files = [
            ("memory.limit_in_bytes", &**limit),
            ("memory.memsw.limit_in_bytes", limit),
            ("memory.soft_limit_in_bytes", &UNLIMITED.to_string()),
            ("memory.use_hierarchy", "0"),
            ("memory.oom_control", ""),
        ];
        write_files(&top.join("memory"), &files)?;
    }
    for (hierarchy, _) in hierarchies.iter().filter(|(_, own)| own.is_none()) {
        if_present(mount_bind(&hierarchy.callers, place(hierarchy)).map_err(Into::into))?;
    }
    make_read_only(TOP)?;
    // A bind leaves out the mounts below its source, so this covers them all.
    mount_bind(TOP, TOP)?;
    for (hierarchy, own) in hierarchies {
        own.map_or(Ok(()), |own| mount_bind(own, place(hierarchy)))?;
    }
    Ok(monitored.map_or(Ok(()), |it| mount_bind(it.events, top.join("memory/memory.oom_control")))?)
}

fn mount_tmpfs() -> io::Result<()> {
    Ok(mount("tmpfs", TOP, "tmpfs", SAFE, c"mode=755")?)
}

fn write_files(folder: &Path, files: &[(&str, &str)]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    files.iter().try_for_each(|(name, value)| fs::write(folder.join(name), format!("{value}\n")))
}
