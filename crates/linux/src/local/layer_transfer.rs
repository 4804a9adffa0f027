//! Layers out of the store and into it. A helper does the work on the files, since an ordinary user can
//! reach them only from a user namespace, where their owners are the guest's too.

use std::fs::{self, File, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::rc::Rc;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use tmpl_backend::{IncomingLayer, OutgoingLayer};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result, with_cleanup};
use tmpl_model::receipt::{LayerNotes, SnapshotId};

use super::Store;
use super::helper::Helper;
use super::protocol::Role;
use crate::store::{Depth, LayerStore};

/// In a layer's folder: the digest of the tar that it came as or is packed as.
const DIFF_ID: &str = "diff-id";
const DOWNLOADS: usize = 3;

struct Stored {
    store: Rc<Store>,
    /// This layer's folder, then those beneath it.
    stack: Vec<PathBuf>,
    _in_use: Rc<File>,
}

impl Store {
    pub(super) fn outgoing(self: &Rc<Self>, top: &SnapshotId) -> Result<Vec<Box<dyn OutgoingLayer>>> {
        let (chain, lock) = self.state.layers.chain(top)?;
        let (stack, lock): (Vec<_>, _) =
            (chain.iter().map(|id| self.state.layers.path(id)).collect(), Rc::new(lock));
        let stored =
            |depth| Stored { store: self.clone(), stack: stack[depth..].to_vec(), _in_use: lock.clone() };
        Ok((0..stack.len()).rev().map(|depth| Box::new(stored(depth)) as _).collect())
    }

    pub(super) async fn take_in(&self, layers: &[Box<dyn IncomingLayer + '_>]) -> Result<SnapshotId> {
        let (mut top, mut missing) = (None, layers);
        while let Some((layer, above)) = missing.split_first() {
            let same = |id: &SnapshotId| {
                diff_id(self.state.layers.path(id)).is_some_and(|it| layer.is_served_by(it))
            };
            let Some(found) = self.state.layers.search(top.as_ref(), |_, id| Ok(same(id)))? else { break };
            if self.is_whole(&found.snapshot, Depth::Quick).await? {
                (top, missing) = (Some(found.snapshot), above);
            }
        }
        let fetch = async |layer: &dyn IncomingLayer| Ok::<_, Error>((layer.diff_id(), layer.fetch().await?));
        let mut tars = stream::iter(missing).map(|layer| fetch(&**layer)).buffered(DOWNLOADS);
        while let Some((diff_id, tar)) = tars.try_next().await? {
            let work_folder = self.work_folder()?;
            let added = self.add(work_folder.path.join("layer"), top.as_ref(), diff_id, tar).await;
            top = Some(with_cleanup(added, self.clear(work_folder).await)?);
        }
        top.ok_or_else(|| Error::failed("the image has no layers"))
    }

    async fn add(
        &self,
        staged: PathBuf,
        parent: Option<&SnapshotId>,
        diff_id: Digest,
        tar: File,
    ) -> Result<SnapshotId> {
        let (identity, root) = (self.identity()?, staged.join("fs"));
        fs::create_dir_all(&root)
            .and_then(|()| fs::set_permissions(&root, Permissions::from_mode(0o755)))
            .and_then(|()| fs::write(staged.join(DIFF_ID), diff_id.to_string()))
            .context(|| format!("cannot prepare {}", staged.display()))?;
        let helper = Helper::start(0, identity.map.as_ref())?;
        helper.channel.ask::<()>(&Role::Unpack(root, identity.user_xattr), &[tar.as_fd()]).await?;
        // Not the key of a step: all projects share that cache, and only one has chosen to trust this registry.
        let key = Digest::of_fields(["adopted".to_owned(), diff_id.to_string()]);
        self.commit(&staged, parent, Some(key), &LayerNotes::default()).await
    }
}

/// A note that is missing or damaged costs only a second reading of the layer.
fn diff_id(layer: PathBuf) -> Option<Digest> {
    fs::read_to_string(layer.join(DIFF_ID)).ok()?.parse().ok()
}

#[async_trait(?Send)]
impl OutgoingLayer for Stored {
    fn diff_id(&self) -> Option<Digest> {
        diff_id(self.stack[0].clone())
    }

    fn remember(&self, diff_id: Digest) -> Result<()> {
        let note = self.stack[0].join(DIFF_ID);
        fs::write(&note, diff_id.to_string()).context(|| format!("cannot write {}", note.display()))
    }

    async fn open(&self) -> Result<File> {
        let (identity, tar) = (self.store.identity()?, self.store.context.home.spool()?);
        let helper = Helper::start(libc::CLONE_NEWNS, identity.map.as_ref())?;
        let roots = self.stack.iter().map(|layer| layer.join("fs")).collect();
        helper.channel.ask::<()>(&Role::Pack(roots, identity.user_xattr), &[tar.as_fd()]).await?;
        Ok(tar)
    }
}
