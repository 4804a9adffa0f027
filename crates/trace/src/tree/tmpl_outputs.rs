//! The files that tmpl itself writes in a project. No folder lists them, since a build that took them as
//! inputs would make itself stale. Whoever names a lock outright still gets it.

use std::path::Path;

use tmpl_base::error::Result;

use super::{Entry, ProjectPath, Tree};

/// Each kind's folder and ending, and the folder of the TOML file that it is named for.
const KINDS: [(&str, &str, &str); 3] = [
    ("images", ".lock", "images"),
    ("templates", ".lock", "templates"),
    ("fingerprints", ".txt", "templates"),
];

/// Each is absent if it lies outside the tree.
#[derive(Clone, Default)]
pub(super) struct OwnFiles {
    project: Option<ProjectPath>,
    home: Option<ProjectPath>,
}

impl Tree {
    /// `project` is the folder of `tmpl.toml`.
    pub fn without_own_files(self, project: &Path, home: &Path) -> Self {
        let root = self.root.canonicalize().ok();
        let inside = |path: &Path| {
            // The first build makes the home, and perhaps the folders above it.
            let (there, real) = path.ancestors().find_map(|it| Some((it, it.canonicalize().ok()?)))?;
            let real = real.join(path.strip_prefix(there).ok()?);
            ProjectPath::new(real.strip_prefix(root.as_ref()?).ok()?.to_str()?)
        };
        Self { own: OwnFiles { project: inside(project), home: inside(home) }, ..self }
    }

    pub(super) fn without_own(&self, folder: &ProjectPath, names: Vec<String>) -> Result<Vec<String>> {
        let OwnFiles { project, home } = &self.own;
        let is_near = |project: &ProjectPath| folder == project || folder.parent().as_ref() == Some(project);
        if !project.as_ref().is_some_and(is_near) && home.as_ref().is_none_or(|it| it.below(folder).is_none())
        {
            return Ok(names);
        }
        let mut others = Vec::new();
        for name in names {
            if !self.is_own(&folder.child(&name))? {
                others.push(name);
            }
        }
        Ok(others)
    }

    pub(super) fn is_own(&self, path: &ProjectPath) -> Result<bool> {
        let OwnFiles { project, home } = &self.own;
        let is_made = || Ok(self.entry(path)? == Some(Entry::Folder) && self.list(path)?.is_empty());
        if let Some(rest) = home.as_ref().and_then(|home| home.below(path)) {
            return Ok(rest.is_empty() || is_made()?);
        }
        let Some((project, name)) = project.as_ref().and_then(|it| Some((it, path.below(it)?))) else {
            return Ok(false);
        };
        for (folder, ending, source) in KINDS {
            if name == folder {
                return is_made();
            }
            if let Some(stem) =
                name.strip_prefix(folder).and_then(|it| it.strip_prefix('/')?.strip_suffix(ending))
            {
                return Ok(self
                    .resolve(&project.child(source).child(&format!("{stem}.toml")))?
                    .entry
                    .is_some());
            }
        }
        Ok(false)
    }
}
