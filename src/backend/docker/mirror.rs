//! Lends a guest a copy of a folder or a file, and later applies just what the guest changed. The guest
//! wrote the returning archive, so no name or link in it may lead outside.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use tar::EntryType;
use walkdir::WalkDir;

use crate::digest::Digest;
use crate::store::if_present;

pub struct Mirror {
    root: PathBuf,
    lone_file: bool,
    /// By the path on the host.
    lent: BTreeMap<PathBuf, State>,
}

#[derive(Clone, PartialEq, Eq)]
enum State {
    Folder,
    File { content: Digest, mode: u32 },
    Link(PathBuf),
}

impl Mirror {
    /// Writes `root` to `tar`, as `name` or below it.
    pub fn pack(root: &Path, name: &Path, tar: &File) -> io::Result<Self> {
        let mut mirror =
            Self { root: root.canonicalize()?, lone_file: !root.is_dir(), lent: BTreeMap::new() };
        let mut archive = tar::Builder::new(BufWriter::new(tar));
        archive.follow_symlinks(false);
        archive.sparse(false);
        for entry in WalkDir::new(&mirror.root).min_depth(usize::from(!mirror.lone_file)) {
            let path = entry?.into_path();
            let Some(state) = state_of(&path)? else { continue };
            let below = path.strip_prefix(&mirror.root).unwrap_or(name);
            archive.append_path_with_name(&path, if mirror.lone_file { name } else { below })?;
            mirror.lent.insert(path, state);
        }
        archive.into_inner()?.flush().map(|()| mirror)
    }

    /// Returns the paths that both sides changed. Those keep the host's version.
    pub fn apply(&self, tar: &File) -> io::Result<Vec<PathBuf>> {
        let returned = self.survey(tar)?;
        let mut contested = BTreeSet::new();
        let changed = |path: &&PathBuf| self.lent.get(*path) != returned.get(*path);
        let changed: BTreeSet<_> = self.lent.keys().chain(returned.keys()).filter(changed).collect();
        // What is in a folder comes before it.
        for &path in changed.iter().rev() {
            let now = if self.reachable(path) { state_of(path)? } else { None };
            match now {
                _ if now.as_ref() == returned.get(path) => {}
                _ if now.as_ref() != self.lent.get(path) => _ = contested.insert(path.clone()),
                Some(State::Folder) => contested.extend(fs::remove_dir(path).err().map(|_| path.clone())),
                // It is replaced in one move below.
                Some(State::File { .. }) if matches!(returned.get(path), Some(State::File { .. })) => {}
                Some(_) => fs::remove_file(path)?,
                None => {}
            }
        }
        self.each_entry(tar, |path, entry| {
            if !changed.contains(&path) || contested.contains(&path) {
                return Ok(());
            }
            if !self.reachable(&path) {
                return Ok(_ = contested.insert(path));
            }
            match (&returned[&path], entry.link_name()?) {
                (state, _) if state_of(&path)?.as_ref() == Some(state) => Ok(()),
                (State::Folder, _) => fs::create_dir(&path),
                (State::Link(target), _) => std::os::unix::fs::symlink(target, &path),
                (State::File { mode, .. }, first_name) => {
                    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
                    match first_name.and_then(|name| self.place(&name)) {
                        Some(first) if !self.reachable(&first) || first.is_symlink() => {
                            return Ok(_ = contested.insert(path));
                        }
                        Some(first) => io::copy(&mut File::open(first)?, &mut file)?,
                        None => io::copy(entry, &mut file)?,
                    };
                    file.as_file().set_permissions(Permissions::from_mode(*mode))?;
                    let time =
                        SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(entry.header().mtime()?));
                    time.map_or(Ok(()), |time| file.as_file().set_modified(time))?;
                    Ok(_ = file.persist(&path)?)
                }
            }
        })?;
        Ok(contested.into_iter().collect())
    }

    fn survey(&self, tar: &File) -> io::Result<BTreeMap<PathBuf, State>> {
        let mut states = BTreeMap::new();
        self.each_entry(tar, |path, entry| {
            let (mode, target) =
                (entry.header().mode()? & 0o777, entry.link_name()?.unwrap_or_default().into_owned());
            let state = match entry.header().entry_type() {
                EntryType::Directory => State::Folder,
                EntryType::Symlink => State::Link(target),
                EntryType::Link => match self.place(&target).and_then(|first| states.get(&first)) {
                    Some(state) => State::clone(state),
                    None => return Err(io::Error::other("a hard link in the guest's archive leads nowhere")),
                },
                _ => State::File { content: Digest::of_reader(entry)?.0, mode },
            };
            Ok(_ = states.insert(path, state))
        })?;
        Ok(states)
    }

    fn each_entry(
        &self,
        mut tar: &File,
        mut visit: impl FnMut(PathBuf, &mut tar::Entry<BufReader<&File>>) -> io::Result<()>,
    ) -> io::Result<()> {
        tar.rewind()?;
        tar::Archive::new(BufReader::new(tar)).entries()?.try_for_each(|entry| {
            let mut entry = entry?;
            let path = self
                .place(&entry.path()?)
                .filter(|_| !self.lone_file || entry.header().entry_type().is_file());
            visit(
                path.ok_or_else(|| io::Error::other("the guest put something else in its place"))?,
                &mut entry,
            )
        })
    }

    fn place(&self, name: &Path) -> Option<PathBuf> {
        let plain = name.components().all(|part| matches!(part, Component::Normal(_)));
        plain.then(|| if self.lone_file { self.root.clone() } else { self.root.join(name.components()) })
    }

    /// Whether all that is above a path is real folders.
    fn reachable(&self, path: &Path) -> bool {
        let mut above = path.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.root));
        above.all(|folder| folder.symlink_metadata().is_ok_and(|found| found.is_dir()))
    }
}

/// `None` for nothing, and for what cannot be copied.
fn state_of(path: &Path) -> io::Result<Option<State>> {
    Ok(match if_present(path.symlink_metadata())? {
        Some(found) if found.is_dir() => Some(State::Folder),
        Some(found) if found.is_symlink() => Some(State::Link(fs::read_link(path)?)),
        Some(found) if found.is_file() => {
            let content = Digest::of_reader(File::open(path)?)?.0;
            Some(State::File { content, mode: found.permissions().mode() & 0o777 })
        }
        _ => None,
    })
}
