//! Follows links without ever leaving the project, and words what is wrong with a path that leads nowhere.

use tmpl_base::error::{Error, Result, nearest};

use super::{Entry, ProjectPath, Tree};

/// The kernel's own limit on links in one path.
const MAX_LINKS: usize = 40;

/// Where a path leads.
#[derive(Clone, Debug)]
pub struct Resolved {
    /// The path with no link left in it.
    pub path: ProjectPath,
    /// A file, a folder or nothing. Only the tracer lets a link to `/dev/null` stand here.
    pub entry: Option<Entry>,
    /// The links on the way, and the folders left through `..`. The guest needs them all to get there.
    pub through: Vec<ProjectPath>,
}

impl Tree {
    /// A link that leaves the project or loops is an error.
    pub fn resolve(&self, path: &ProjectPath) -> Result<Resolved> {
        Ok(self.resolve_text(path.as_str())?.expect("only a link can lead a project path out of the root"))
    }

    /// As [`Tree::resolve`], for a relative path that may hold `..`. `None` if its own `..` leaves the root.
    pub fn resolve_text(&self, relative: &str) -> Result<Option<Resolved>> {
        let mut at = Resolved { path: ProjectPath::root(), entry: Some(Entry::Folder), through: Vec::new() };
        Ok(self.descend(&mut at, relative, &mut 0)?.then_some(at))
    }

    fn descend(&self, at: &mut Resolved, relative: &str, links: &mut usize) -> Result<bool> {
        for part in relative.split('/').filter(|part| !matches!(*part, "" | ".")) {
            let in_folder = at.entry == Some(Entry::Folder);
            if part == ".." {
                let Some(parent) = at.path.parent() else { return Ok(false) };
                let left = std::mem::replace(&mut at.path, parent);
                if in_folder {
                    at.through.push(left);
                } else {
                    at.entry = self.entry(&at.path)?.filter(|entry| *entry == Entry::Folder);
                }
                continue;
            }
            let next = at.path.child(part);
            let entry = if in_folder && !part.contains('\0') { self.entry(&next)? } else { None };
            let Some(Entry::Link { target }) = entry else {
                (at.path, at.entry) = (next, entry);
                continue;
            };
            *links += 1;
            if *links > MAX_LINKS {
                return Err(Error::usage(format!("the link `{next}` leads round in a loop"))
                    .hint("point it at a file or folder of the project"));
            }
            at.through.push(next.clone());
            if target.starts_with('/') || !self.descend(at, &target, links)? {
                return Err(Error::usage(format!(
                    "the link `{next}` leaves the project: it points to `{target}`"
                ))
                .hint("move its target into the project, or set `root` to a folder that holds both"));
            }
        }
        Ok(true)
    }

    /// The path that exists and differs from `path` only in letter case.
    pub fn other_case(&self, path: &ProjectPath) -> Option<ProjectPath> {
        self.respell(path, |name, names| {
            let name = name.to_lowercase();
            names.iter().find(|other| other.to_lowercase() == name).cloned()
        })
    }

    /// The error for a path that does not exist, with the nearest one that does.
    pub fn missing(&self, path: &ProjectPath) -> Error {
        let error = Error::usage(format!("`{path}` does not exist in the project"));
        if let Some(other) = self.other_case(path) {
            return error.hint(format!("`{other}` differs only in letter case, which matters in the guest"));
        }
        let likely =
            |name: &str, names: &[String]| nearest(name, names.iter().map(|n| &**n)).map(String::from);
        match self.respell(path, likely) {
            Some(other) => error.hint(format!("did you mean `{other}`?")),
            None => error.hint("create it, or correct the path, which is relative to the project's root"),
        }
    }

    /// Replaces each component that does not exist by the one that `pick` finds in its folder.
    fn respell(
        &self,
        path: &ProjectPath,
        pick: impl Fn(&str, &[String]) -> Option<String>,
    ) -> Option<ProjectPath> {
        let mut found = ProjectPath::root();
        for part in path.components() {
            found = match self.entry(&found.child(part)).ok()? {
                Some(_) => found.child(part),
                None => found.child(&pick(part, &self.list(&found).ok()?)?),
            };
        }
        (found != *path).then_some(found)
    }
}
