//! `tmpl init`: writes the templates that this repository ships, which `build.rs` embeds.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::inputs::List;
use super::{App, Code};
use crate::error::{Context, Error, Result};
use crate::project::{Project, name_from};
use crate::store::if_present;

/// Path, mode and bytes.
const SHIPPED: &[(&str, u32, &[u8])] = include!(concat!(env!("OUT_DIR"), "/shipped.rs"));

const ATTRIBUTES: &str = "\
# tmpl hashes and ships data files byte for byte, so git must not change their line ends.
guest-scripts/** -text
";

#[derive(clap::Args)]
pub struct Args {
    /// Made if it does not exist [default: here]
    dir: Option<PathBuf>,
}

pub fn run(app: &App, args: Args) -> Result<Code> {
    let folder = app.folder()?.join(args.dir.clone().unwrap_or_default());
    let paths = ["tmpl.toml"].into_iter().chain(SHIPPED.iter().map(|(path, ..)| *path));
    if let Some(taken) = paths.clone().find(|path| folder.join(path).symlink_metadata().is_ok()) {
        return Err(Error::usage(format!(
            "{} exists already, so nothing was written",
            folder.join(taken).display()
        ))
        .hint("name an empty folder: `tmpl init DIR`"));
    }
    let folder = fs::create_dir_all(&folder).and_then(|()| folder.canonicalize()).map_err(|error| {
        Error::usage(format!("cannot create {}: {error}", folder.display())).hint("name another folder")
    })?;

    let name = name_from(&folder.file_name().unwrap_or_default().to_string_lossy());
    let settings =
        format!("# The name owns what is built, so keep it when the folder moves.\nproject = \"{name}\"\n");
    for (path, mode, bytes) in SHIPPED.iter().copied().chain([("tmpl.toml", 0o666, settings.as_bytes())]) {
        create(&folder.join(path), mode, bytes)?;
    }
    add_attributes(&folder.join(".gitattributes"))?;
    let mut written: Vec<_> = paths.chain([".gitattributes"]).map(String::from).collect();

    let site = app.workspace_of(Project::find(&folder)?)?;
    for template in site.project.templates.keys() {
        let list = List::of(app, &site, template)?;
        crate::home::write_durably(&folder.join(&list.file), list.new.as_bytes())?;
        written.push(list.file);
    }
    written.sort();
    let summary = format!("wrote project `{name}` in {}", folder.display());
    app.result(&json!({ "project": name, "folder": folder.to_string_lossy(), "files": written }), [summary])?;
    let enter = args.dir.map_or_else(String::new, |dir| {
        format!("cd {} && ", shlex::try_quote(&dir.to_string_lossy()).unwrap_or_default())
    });
    app.ui.note(format!("next: {enter}tmpl build linux"));
    Ok(0)
}

fn create(path: &Path, mode: u32, bytes: &[u8]) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(bytes))
        .context(|| format!("cannot write {}", path.display()))
}

/// A repository may have attributes of its own, which stay.
fn add_attributes(path: &Path) -> Result<()> {
    let add = || {
        let gap = if if_present(fs::read(path))?.is_some_and(|old| !old.is_empty()) { "\n" } else { "" };
        write!(File::options().append(true).create(true).open(path)?, "{gap}{ATTRIBUTES}")
    };
    add().context(|| format!("cannot write {}", path.display()))
}
