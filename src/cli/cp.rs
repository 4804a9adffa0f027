//! `tmpl cp`. As with `cp -R`, a destination that is a folder receives the source under its own name.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufWriter, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::Path;

use serde_json::json;

use super::output::Draft;
use super::pick::find_fork;
use super::{App, Code};
use crate::archive::{Entry, Kind, MAX_FILLED};
use crate::backend::{Machine, Tenancy};
use crate::build::{Workspace, chore};
use crate::error::{Context, Error, Result, with_cleanup};
use crate::guest;
use crate::home::Home;
use crate::oci::layer::{scan, vet};
use crate::receipt::random_id;
use crate::store::if_present;

const MAX_BYTES: u64 = 64 << 30;

#[derive(clap::Args)]
pub struct Args {
    /// A path of yours, or ID:PATH in a fork
    source: String,
    /// ID:PATH in a fork, or a path of yours
    destination: String,
}

pub async fn run(app: &App, Args { source, destination }: Args) -> Result<Code> {
    let site = app.workspace()?;
    let _listening = app.interrupt.listen()?;
    let (inward, (id, path), local) = match (in_fork(&source), in_fork(&destination)) {
        (None, Some(remote)) => (true, remote, &source),
        (Some(remote), None) => (false, remote, &destination),
        _ => {
            return Err(Error::usage("exactly one of the two paths must be in a fork")
                .hint("write that one as ID:PATH, and start a path of yours that has a colon with ./"));
        }
    };
    let (id, fork) = find_fork(&site, id).await?;
    let path = if path.starts_with('/') {
        path.to_owned()
    } else {
        format!("{}/{path}", fork.cwd.as_deref().unwrap_or(""))
    };
    let (machine, local) = (site.backend.attach(&id).await?, app.folder()?.join(local));
    if inward {
        copy_in(&site, &*machine, &fork, &local, &path).await?;
    } else {
        app.interrupt.guard(copy_out(&site, &*machine, &path, &local)).await?;
    }
    app.result(&json!({ "source": source, "destination": destination }), [""; 0]).map(|()| 0)
}

fn in_fork(path: &str) -> Option<(&str, &str)> {
    path.split_once(':').filter(|(id, _)| !id.is_empty() && !id.contains(['/', '.']))
}

/// "folder", "file" or nothing.
async fn kind(machine: &dyn Machine, path: &str) -> Result<String> {
    let test = r#"if [ -d "$1" ]; then printf folder; elif [ -e "$1" ]; then printf file; fi"#;
    chore(machine, ["/bin/sh", "-c", test, "cp", path].map(String::from).into()).await
}

/// The last folder on the way to `path` that exists, with no `/` at its end.
async fn nearest_folder(machine: &dyn Machine, path: &str) -> Result<String> {
    let climb = r#"at=${1%/}; until [ -d "$at/" ]; do at=${at%/*}; done; printf %s "$at""#;
    chore(machine, ["/bin/sh", "-c", climb, "cp", path].map(String::from).into()).await
}

/// The name that a source takes inside a folder. `dir/.` has none, and so gives its contents.
fn own_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().filter(|name| !matches!(*name, "." | "..")).unwrap_or("")
}

async fn copy_in(
    site: &Workspace,
    machine: &dyn Machine,
    fork: &Tenancy,
    local: &Path,
    path: &str,
) -> Result<()> {
    let real = local.canonicalize().map_err(|error| {
        Error::usage(format!("cannot read {}: {error}", local.display()))
            .hint("name a file or folder that exists")
    })?;
    let (tar, holes) =
        pack(&real, site.home().spool()?).context(|| format!("cannot read {}", local.display()))?;
    let into = (path.ends_with('/') && !real.is_dir()) || kind(machine, path).await? == "folder";
    let to = if into {
        format!("{}/{}", path.trim_end_matches('/'), own_name(&local.to_string_lossy()))
    } else {
        path.to_owned()
    };

    // BusyBox's `mv` fills holes on the way to another file system.
    let near = if holes > MAX_FILLED { nearest_folder(machine, &to).await? } else { "/tmp".into() };
    // A stage of its own, since copies may run side by side.
    let stage = format!("{near}/.tmpl-cp-{}", random_id(12)?);
    let owner = machine.owner_for(fork.user.as_deref()).unwrap_or_default();
    let place = async {
        machine.put(&stage, tar).await?;
        chore(machine, guest::PLACE.argv([to, String::new(), owner, stage.clone()])).await.map(drop)
    };
    match site.interrupt().guard(place).await {
        Ok(()) => Ok(()),
        failed => {
            with_cleanup(failed, chore(machine, vec!["rm".into(), "-rf".into(), stage]).await.map(drop))
        }
    }
}

/// Also returns the size of the holes.
fn pack(path: &Path, spool: File) -> io::Result<(File, u64)> {
    let (mut tar, mut holes) = (tar::Builder::new(BufWriter::new(spool)), 0_u64);
    for found in walkdir::WalkDir::new(path).sort_by_file_name() {
        let at = found?.into_path();
        let name: std::path::PathBuf =
            Path::new("payload").join(at.strip_prefix(path).unwrap_or(&at)).components().collect();
        let file = at.symlink_metadata()?;
        if let Some(entry) = Entry::of_file(&at, name.as_os_str().as_bytes(), &file)?
            && !matches!(entry.kind, Kind::Fifo | Kind::Device { .. })
        {
            let mut entry = Entry { mode: entry.mode & 0o777, owner: (0, 0), ..entry };
            entry.keep_holes(&at, &file).and_then(|()| entry.append_from(&mut tar, &at))?;
            holes = holes.saturating_add(entry.size() - entry.stored_size());
        }
    }
    let mut file = tar.into_inner()?.into_inner()?;
    file.rewind().map(|()| (file, holes))
}

async fn copy_out(site: &Workspace, machine: &dyn Machine, path: &str, local: &Path) -> Result<()> {
    let kind = kind(machine, path).await?;
    if kind.is_empty() {
        return Err(
            Error::usage(format!("the fork has no {path}")).hint("`tmpl exec ID -- ls` shows what it has")
        );
    }
    let to = if local.is_dir() { local.join(own_name(path)) } else { local.to_owned() };
    let doing = || format!("cannot write {}", to.display());
    let real = chore(machine, ["readlink", "-f", path].map(String::from).into()).await?;
    let tar = site.home().spool()?;
    machine.get(real.strip_suffix('\n').unwrap_or(&real), tar.try_clone().context(doing)?, MAX_BYTES).await?;

    if kind == "folder" {
        return unpack(&tar, &to, site.home());
    }
    match scan(&tar).next().transpose()? {
        Some(entry @ Entry { kind: Kind::File { .. }, .. }) => write_file(&entry, &tar, &to, site.home()),
        _ => {
            Err(Error::usage(format!("{path} is neither a file nor a folder"))
                .hint("use `tmpl exec ID -- cat`"))
        }
    }
}

/// What is there already keeps its mode and owner, as with `cp`.
fn unpack(tar: &File, to: &Path, home: &Home) -> Result<()> {
    let doing = |path: &Path| format!("cannot write {}", path.display());
    vet(tar)?;
    let to = fs::create_dir_all(to).and_then(|()| to.canonicalize()).context(|| doing(to))?;
    let umask = rustix::process::umask(rustix::fs::Mode::RWXG | rustix::fs::Mode::RWXO);
    rustix::process::umask(umask);
    // The guest may have sent a link in an earlier copy, which must not lead this one out of the folder.
    let inside = |name: &[u8]| {
        let path = to.join(OsStr::from_bytes(name));
        match path.parent().unwrap_or(&to).canonicalize().context(|| doing(&path))?.starts_with(&to) {
            true => Ok(path),
            false => Err(Error::failed(format!("{}: a link leads out of the folder", doing(&path)))
                .hint("remove that link, or copy to another folder")),
        }
    };
    let mut folders = Vec::new();
    for entry in scan(tar) {
        let entry = entry?;
        let path = inside(&entry.name)?;
        let old = if_present(path.symlink_metadata()).context(|| doing(&path))?;
        let cleared = || if old.is_some() { fs::remove_file(&path) } else { Ok(()) };
        let made = match &entry.kind {
            Kind::Folder if path.is_dir() => Ok(()),
            Kind::Folder => fs::create_dir(&path).map(|()| folders.push((path.clone(), entry.mode))),
            Kind::File { .. } if old.as_ref().is_some_and(fs::Metadata::is_file) => {
                Ok(write_file(&entry, tar, &path, home)?)
            }
            Kind::File { .. } => cleared()
                .and_then(|()| {
                    File::options().write(true).create_new(true).mode(entry.mode & 0o777).open(&path)
                })
                .and_then(|file| fill(&file, &entry, tar)),
            Kind::Symlink(target) => cleared().and_then(|()| symlink(OsStr::from_bytes(target), &path)),
            Kind::HardLink(original) => {
                let original = inside(original)?;
                cleared().and_then(|()| fs::hard_link(original, &path))
            }
            Kind::Fifo | Kind::Device { .. } => Ok(()),
        };
        made.context(|| doing(&path))?;
    }
    // Last, since one that is read-only could not be filled.
    folders.iter().rev().try_for_each(|(path, mode)| {
        let mode = mode & 0o777 & !(umask.as_raw_mode() as libc::c_uint);
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).context(|| doing(path))
    })
}

fn write_file(entry: &Entry, tar: &File, path: &Path, home: &Home) -> Result<()> {
    let draft = Draft::of(path, entry.mode & 0o777, home)?;
    let written = fill(draft.file(), entry, tar).and_then(|()| draft.deliver());
    written.map(drop).context(|| format!("cannot write {}", path.display()))
}

fn fill(file: &File, entry: &Entry, tar: &File) -> io::Result<()> {
    entry.content(tar).write_to(file).and_then(|()| Ok(rustix::fs::futimens(file, &entry.times())?))
}
