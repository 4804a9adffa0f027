//! Files as the daemon's own API has them, for a container that does not run.

use bollard::container::PathStatResponse;
use bollard::query_parameters::ContainerArchiveInfoOptions;
use tar::{EntryType, Header};
use tmpl_base::error::Result;

use super::engine::Engine;
use super::errors::if_found;

pub async fn stat(engine: &Engine, container: &str, path: &str) -> Result<Option<PathStatResponse>> {
    let options = ContainerArchiveInfoOptions { path: path.to_owned() };
    let found = if_found(engine.api.get_container_archive_info(container, Some(options)).await);
    found.map_err(engine.cannot(format!("look at {path}")))
}

pub fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(size);
    header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
    header
}
