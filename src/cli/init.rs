//! `tmpl init`

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use tmpl_base::error::{Error, Result};
use tmpl_base::fs::write_durably;
use tmpl_model::project::Project;

use super::fingerprint_files::List;
use super::inputs::listing;
use super::{App, Code};
use crate::scaffold::pipeline::{self, Forge};
use crate::scaffold::{self, project};

#[derive(clap::Args)]
pub struct Args {
    /// Made if it does not exist [default: here]
    dir: Option<PathBuf>,
    /// Start from a provisioning script or a Dockerfile, instead of the templates that tmpl ships
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Write a CI pipeline, for the new project or for the one that is there
    #[arg(long, value_name = "FORGE", ignore_case = true)]
    ci: Option<Forge>,
}

/// What `init` has done, and what it leaves to the user.
#[derive(Default)]
struct Report {
    files: Vec<PathBuf>,
    lines: Vec<String>,
    inputs: Vec<String>,
    next: Vec<String>,
}

pub fn run(app: &App, args: Args) -> Result<Code> {
    let here = app.folder()?;
    let from = args.from.as_ref().map(|file| existing_file(&here, file)).transpose()?;
    let folder = here.join(args.dir.clone().unwrap_or_default());
    if let Some(file) =
        from.as_ref().filter(|file| !folder.canonicalize().is_ok_and(|folder| file.starts_with(folder)))
    {
        return Err(Error::usage(format!("{} is not inside {}", file.display(), folder.display())).hint(
            "start the project in a folder that holds it and what it reads: `tmpl init DIR --from FILE`",
        ));
    }
    let folder = fs::create_dir_all(&folder).and_then(|()| folder.canonicalize()).map_err(|error| {
        Error::usage(format!("cannot create {}: {error}", folder.display())).hint("name another folder")
    })?;

    let mut report = Report::default();
    let joins = args.ci.is_some()
        && from.is_none()
        && Project::locate(&folder).is_some_and(|found| args.dir.is_none() || found == folder);
    if !joins {
        let template = start_project(app, &folder, from.as_deref(), &mut report)?;
        let quoted =
            |dir: &PathBuf| shlex::try_quote(&dir.to_string_lossy()).unwrap_or_default().into_owned();
        let enter = args.dir.as_ref().map_or_else(String::new, |dir| format!("cd {} && ", quoted(dir)));
        report.next.push(format!("{enter}tmpl build {template}"));
    }
    let workspace = app.workspace_of(Project::find(&folder)?)?;
    if let Some(forge) = args.ci {
        let (draft, todo) = pipeline::draft(forge, &workspace.project, workspace.backend.kind)?;
        scaffold::write(std::slice::from_ref(&draft), "move it aside, then merge the two by hand")?;
        report.lines.push(format!("wrote {}", draft.path.display()));
        report.files.push(draft.path);
        report.next.extend(todo);
    }

    let shown = |path: &PathBuf| path.strip_prefix(&folder).unwrap_or(path).to_string_lossy().into_owned();
    let mut files: Vec<_> = report.files.iter().map(shown).collect();
    files.sort();
    let value = json!({ "project": workspace.project.name, "folder": folder.to_string_lossy(), "files": files, "inputs": report.inputs });
    app.result(&value, report.lines)?;
    report.next.iter().for_each(|step| app.ui.note(format!("next: {step}")));
    Ok(0)
}

/// Returns the template to build first.
fn start_project(app: &App, folder: &Path, from: Option<&Path>, report: &mut Report) -> Result<String> {
    let (drafts, first) = match from {
        Some(file) => project::around(folder, file)?,
        None => (project::starter(folder)?, "linux".to_owned()),
    };
    let list_of = |template: &str| folder.join(format!("fingerprints/{template}.txt"));
    let otherwise = "name an empty folder: `tmpl init DIR`";
    let templates = drafts.iter().filter(|draft| draft.path.starts_with(folder.join("templates")));
    let lists = templates.filter_map(|draft| Some(list_of(draft.path.file_stem()?.to_str()?)));
    lists.into_iter().try_for_each(|list| scaffold::refuse_taken(&list, otherwise))?;
    scaffold::write(&drafts, otherwise)?;
    report.files.extend(drafts.into_iter().map(|draft| draft.path));
    if from.is_none() {
        report.files.push(folder.join(".gitattributes"));
        project::add_attributes(&folder.join(".gitattributes"))?;
    }

    let workspace = app.workspace_of(Project::find(folder)?)?;
    report.lines.push(format!("wrote project `{}` in {}", workspace.project.name, folder.display()));
    // A template that was there before may have its list already.
    let unlisted = |name: &&String| list_of(name).symlink_metadata().is_err();
    for template in workspace.project.templates.keys().filter(unlisted) {
        let list = List::of(app, &workspace, template)?;
        write_durably(&folder.join(&list.file), list.new.as_bytes())?;
        report.files.push(folder.join(list.file));
    }
    if from.is_some() {
        report.inputs.extend(listing(&*workspace.plan(&first)?));
        report.lines.push(format!("`{first}` reads:"));
        report.lines.extend(report.inputs.iter().map(|path| format!("  {path}")));
    }
    Ok(first)
}

/// Its folder is resolved, and its own name kept even if it is a link.
fn existing_file(here: &Path, file: &Path) -> Result<PathBuf> {
    let path = here.join(file);
    let whole = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    whole().filter(|path| path.is_file()).ok_or_else(|| {
        Error::usage(format!("{} is not a file", file.display()))
            .hint("give `--from` a script or a Dockerfile")
    })
}
