//! A project as it was at a commit.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tmpl_base::error::{Context, Error, Result};
use tmpl_base::home::Home;
use tmpl_model::project::Project;
use tmpl_trace::tree::{Entry, Past, ProjectPath, Tree};

pub struct Earlier {
    /// Its folder holds copies of the TOML files and the locks, and nothing else.
    pub project: Project,
    pub tree: Arc<Tree>,
}

impl Earlier {
    /// `None` if `folder` held no project then.
    pub fn load(folder: &Path, top: &Path, past: Past, scratch: &Path) -> Result<Option<Self>> {
        let past = Arc::new(past);
        let checkout = Tree::as_it_was(top.to_owned(), past.clone());
        let inside = folder.strip_prefix(top).ok().and_then(Path::to_str).and_then(ProjectPath::new);
        let inside = inside.ok_or_else(|| Error::usage("the project's path in the checkout is not UTF-8"))?;
        if checkout.resolve(&inside.child("tmpl.toml"))?.entry.is_none() {
            return Ok(None);
        }
        // A project that does not name itself is named for its folder.
        let copy = scratch.join(folder.file_name().unwrap_or_default());
        let write = |file: &str, bytes: &[u8]| {
            let path = copy.join(file);
            fs::create_dir_all(path.parent().unwrap_or(&copy))
                .and_then(|()| fs::write(&path, bytes))
                .context(|| "cannot write in the temporary folder")
        };
        for kind in ["images", "templates"] {
            let found = checkout.resolve(&inside.child(kind))?;
            if found.entry != Some(Entry::Folder) {
                continue;
            }
            let declares = |name: &&String| {
                !name.starts_with('.') && (name.ends_with(".toml") || name.ends_with(".lock"))
            };
            for name in checkout.list(&found.path)?.iter().filter(declares) {
                write(&format!("{kind}/{name}"), &checkout.read(&found.path.child(name))?)?;
            }
        }

        // The root is relative to the real folder, so the copy must not have one.
        let mut settings = table(&checkout.read(&inside.child("tmpl.toml"))?, "tmpl.toml")?;
        let root = settings.remove("root");
        let root: PathBuf = folder.join(root.as_ref().and_then(toml::Value::as_str).unwrap_or("."));
        write("tmpl.toml", settings.to_string().as_bytes())?;
        let root = root.canonicalize().context(|| format!("cannot find the root {}", root.display()))?;
        let mut project = Project::find(&copy)?;
        project.root.clone_from(&root);
        let tree = Tree::as_it_was(root, past).without_own_files(folder, &Home::from_env()?.path(""));
        Ok(Some(Self { project, tree: Arc::new(tree) }))
    }
}

pub fn table(bytes: &[u8], file: &str) -> Result<toml::Table> {
    toml::from_slice(&tmpl_trace::tree::normalised(bytes))
        .map_err(|error| Error::usage(format!("{file}: {}", error.message())))
}
