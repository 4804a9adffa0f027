//! Rewrites a layer that the daemon's commit got wrong, and loads it again: a load keeps what a commit drops.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek};

use jiff::Timestamp;
use serde_json::Value;
use tmpl_archive::{Entry, Kind, join};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::json::to_json;
use tmpl_fetch::oci::blob::{copy, in_background};
use tmpl_fetch::oci::layer::{Flat, WHITEOUT, scan, split};

use super::commit_losses::refuse_unkept;
use super::fuse_overlayfs::ResurrectedFiles;
use super::layer_transfer::{LoadArchive, SavedImage};
use super::{Daemon, etc_files};

const ACCESS_ACL: &str = "system.posix_acl_access";
const DEFAULT_ACL: &str = "system.posix_acl_default";
/// An ACL with no entries. Setting it removes the one that is there.
const NO_ACL: [u8; 4] = [2, 0, 0, 0];

type Rename = fn(&[u8]) -> Option<Vec<u8>>;

#[derive(Default)]
pub struct Amendments {
    /// What the step changed, as the guest had it, by name.
    pub changed: BTreeMap<Vec<u8>, Entry>,
    pub resurrected: Option<ResurrectedFiles>,
}

impl Daemon {
    /// Makes the image `name`, which is `draft` with its top layer amended.
    pub(super) async fn amend(&self, draft: &str, name: &str, amendments: Amendments) -> Result<()> {
        let SavedImage { config, mut layers } = self.save(draft).await?;
        let reuses_layers = self.engine.facts().await?.reuses_layers();
        let spool = || self.context.home.spool();
        let (unpacked, tar, amended, mut load_archive) =
            (spool()?, spool()?, spool()?, LoadArchive::new(spool()?)?);
        let own_name = name.to_owned();
        let archive = in_background(move || {
            let doing = || "cannot amend the step's layer";
            let top = layers.pop().ok_or_else(|| Error::failed(doing()))?;
            top.plain(unpacked).and_then(|top| copy(top, &tar)).context(doing)?;
            let mut amended = rewrite(&tar, amendments, etc_files::original_of, amended)?;
            let (diff_id, size) =
                Digest::of_reader(BufReader::with_capacity(1 << 18, &amended)).context(doing)?;

            let mut config: Value = serde_json::from_reader(BufReader::new(config)).context(doing)?;
            let diff_ids = config.pointer_mut("/rootfs/diff_ids").and_then(Value::as_array_mut);
            *diff_ids.and_then(|ids| ids.last_mut()).ok_or_else(|| Error::failed(doing()))? =
                format!("sha256:{diff_id}").into();
            for layer in layers {
                match reuses_layers {
                    true => load_archive.layer(0, io::empty())?,
                    false => load_archive.layer(layer.len(), layer)?,
                }
            }
            amended.rewind().context(doing)?;
            load_archive.layer(size, amended)?;
            load_archive.finish(&own_name, &to_json(&config)?)
        });
        self.load(archive.await?, name, "the step's layer").await
    }

    /// A base's tar as the daemon must get it to make the same files of it, rewound.
    pub(super) async fn amend_base(&self, tar: File) -> Result<File> {
        let (mut once, out) = (self.context.home.spool()?, self.context.home.spool()?);
        let amended = in_background(move || {
            let mut is_plain = true;
            for entry in scan(&tar) {
                let entry = entry?;
                refuse_unkept(&entry)?;
                is_plain &= !has_default_acl(&entry) && twin(&entry, etc_files::copy_of).is_none();
            }
            // Docker refuses a tar that has a name twice, as one made of packages does.
            let mut root = Flat::default();
            root.add(tar)?;
            root.write(&once).and_then(|()| once.rewind()).context(|| "cannot write the base")?;
            if is_plain { Ok(once) } else { rewrite(&once, Amendments::default(), etc_files::copy_of, out) }
        });
        self.without_holes(amended.await?).await
    }
}

/// A file under its second name, if it has one.
fn twin(entry: &Entry, rename: Rename) -> Option<Entry> {
    let name = rename(&entry.name).filter(|_| matches!(entry.kind, Kind::File { .. }))?;
    // `docker export` has the empty files that Docker mounted its own on.
    (entry.size() > 0 || etc_files::original_of(&entry.name).is_some())
        .then(|| Entry { name, ..entry.clone() })
}

fn has_default_acl(entry: &Entry) -> bool {
    entry.xattrs.iter().any(|(name, value)| name == DEFAULT_ACL && *value != NO_ACL)
}

/// What the daemon unpacks in a folder inherits its default ACL, unless the entry says that it has none.
fn disinherit(entries: &mut [Entry]) {
    let folders: HashSet<_> =
        entries.iter().filter(|it| has_default_acl(it)).map(|it| it.name.clone()).collect();
    for entry in entries.iter_mut().filter(|entry| folders.contains(split(&entry.name).0)) {
        let inherited: &[&str] = match entry.kind {
            Kind::Folder => &[ACCESS_ACL, DEFAULT_ACL],
            Kind::Symlink(_) | Kind::HardLink(_) => &[],
            _ => &[ACCESS_ACL],
        };
        for &name in inherited {
            if entry.xattrs.iter().all(|(has, _)| has != name) {
                entry.xattrs.push((name.into(), NO_ACL.into()));
            }
        }
    }
}

/// Returns `out`, rewound. A file for which `rename` gives a second name is written under both.
fn rewrite(
    tar: &File,
    Amendments { mut changed, resurrected }: Amendments,
    rename: Rename,
    out: File,
) -> Result<File> {
    // The daemon's other layers have whole seconds too.
    let seconds = |time: Timestamp| Timestamp::from_second(time.as_second()).unwrap_or(time);
    changed.values_mut().for_each(|entry| entry.mtime = seconds(entry.mtime));
    let (mut entries, mut twins) = (Vec::new(), Vec::new());
    for entry in scan(tar) {
        let mut entry = entry?;
        let is_whiteout = split(&entry.name).1.starts_with(WHITEOUT);
        if !is_whiteout
            && resurrected.as_ref().is_some_and(|resurrected| !resurrected.made.contains(&entry.name))
        {
            continue;
        }
        if let Some(seen) = changed.remove(&entry.name) {
            (entry.mtime, entry.xattrs) = (seen.mtime, seen.xattrs);
        }
        twins.extend(twin(&entry, rename));
        entries.push(entry);
    }
    entries.retain(|entry| twins.iter().all(|twin| twin.name != entry.name));
    entries.extend(changed.into_values().filter(|entry| matches!(entry.kind, Kind::Folder)));
    entries.extend(twins);
    disinherit(&mut entries);

    let removed = resurrected.map(|resurrected| resurrected.hidden).unwrap_or_default();
    let names: HashSet<_> = entries.iter().map(|entry| &entry.name).collect();
    let whiteouts =
        removed.iter().map(|name| split(name)).map(|(at, last)| join(at, &[WHITEOUT, last].concat()));
    let whiteouts: Vec<_> = whiteouts.filter(|name| !names.contains(name)).collect();
    entries.extend(whiteouts.into_iter().map(|name| Entry::plain(name, Kind::file(0), 0o644)));

    let mut out = tar::Builder::new(BufWriter::with_capacity(1 << 18, out));
    let write = || -> io::Result<File> {
        for entry in &entries {
            entry.append(&mut out, entry.stored(tar))?;
        }
        let mut out = out.into_inner()?.into_inner()?;
        out.rewind().map(|()| out)
    };
    write().context(|| "cannot write a layer's tar")
}
