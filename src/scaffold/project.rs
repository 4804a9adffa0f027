//! A new project: the templates that this repository ships, or one made around what a team has.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::if_present;
use tmpl_base::random::random_id;
use tmpl_model::project::name_from;

use super::Draft;

/// Path, mode and bytes, as `build.rs` lists them.
const SHIPPED: &[(&str, u32, &[u8])] = include!(concat!(env!("OUT_DIR"), "/shipped.rs"));

const ATTRIBUTES: &str = "\
# tmpl hashes and ships data files byte for byte, so git must not change their line ends.
guest-scripts/** -text
";

pub fn starter(folder: &Path) -> Result<Vec<Draft>> {
    Ok([settings(folder, "")?].into_iter().chain(shipped(folder, |_| true)).collect())
}

/// A project in `folder` whose one template, which is named beside it, is made by `file`.
pub fn around(folder: &Path, file: &Path) -> Result<(Vec<Draft>, String)> {
    let inside = file
        .strip_prefix(folder)
        .ok()
        .and_then(Path::to_str)
        .ok_or_else(|| Error::usage(format!("{} is not UTF-8", file.display())).hint("rename it"))?;
    let lower = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let mut words: Vec<_> = lower.split('.').collect();
    let is_dockerfile =
        !lower.ends_with(".sh") && words.iter().any(|word| matches!(*word, "dockerfile" | "containerfile"));
    words.retain(|word| {
        !matches!(*word, "dockerfile" | "containerfile" | "sh" | "bash" | "py" | "debian" | "")
    });
    let name = if words.is_empty() { "app".to_owned() } else { name_from(&words.join("-")) };

    let inside = toml::Value::from(inside);
    let check = "# A build gets its name only after its checks pass in a fresh fork.\n\
                 # [[check]]\n# name = \"the tools work\"\n# run = \"git --version\"\n";
    let template = |text| Draft::text(folder.join(format!("templates/{name}.toml")), text);
    let drafts = if is_dockerfile {
        let image = name_from(&format!("base-{name}"));
        vec![
            settings(folder, "backend = \"docker\"\n")?,
            Draft::text(folder.join(format!("images/{image}.toml")), format!("dockerfile = {inside}\n")),
            template(format!("from = \"{image}\"\n\n{check}")),
        ]
    } else {
        let step = format!(
            "[[step]]\nscript = {inside}\ncwd = \".\" # where the script expects to start, from the project's root"
        );
        let own = [settings(folder, "")?, template(format!("from = \"debian\"\n\n{step}\n\n{check}"))];
        own.into_iter().chain(shipped(folder, |path| path == "images/debian.toml")).collect()
    };
    Ok((drafts, name))
}

/// A repository may have attributes of its own, which stay.
pub fn add_attributes(path: &Path) -> Result<()> {
    let add = || {
        let gap = if if_present(fs::read(path))?.is_some_and(|old| !old.is_empty()) { "\n" } else { "" };
        write!(File::options().append(true).create(true).open(path)?, "{gap}{ATTRIBUTES}")
    };
    add().context(|| format!("cannot write {}", path.display()))
}

/// Many repositories have a folder of the same name, and may meet in one home, daemon, registry or account.
fn settings(folder: &Path, more: &str) -> Result<Draft> {
    let folder_name = name_from(&folder.file_name().unwrap_or_default().to_string_lossy());
    let name = name_from(&format!("{folder_name:.40}-{}", random_id(8)?));
    let text = format!(
        "# The name owns what is built, so keep it when the folder moves, and give it to no other project.\n\
         project = \"{name}\"\n{more}"
    );
    Ok(Draft::text(folder.join("tmpl.toml"), text))
}

fn shipped(folder: &Path, wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = Draft> {
    let files = SHIPPED.iter().filter(move |(path, ..)| wanted(path));
    files.map(|&(path, mode, bytes)| Draft { path: folder.join(path), mode, bytes: bytes.into() })
}
