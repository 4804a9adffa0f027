//! A CI pipeline for a project: proposals are built and proved, the main branch publishes those very
//! builds, and a weekly run renews, checks and moves the pins.

use std::path::Path;

use clap::ValueEnum;
use serde_json::json;

use super::Draft;
use crate::error::{Context, Error, Result};
use crate::project::Project;
use crate::since::Checkout;
use crate::target::BackendKind;

#[derive(Clone, Copy, ValueEnum)]
pub enum Forge {
    Github,
    Gitlab,
}

impl Forge {
    /// A folder as the forge must be given it, so that it expands nothing.
    fn spell(self, folder: &Path) -> Result<String> {
        match (self, folder.to_str()) {
            (Self::Gitlab, Some(text)) => Ok(text.replace('$', "$$")),
            // GitHub has no escape where it allows no expression.
            (Self::Github, Some(text)) if !text.contains("${{") => Ok(text.to_owned()),
            _ => Err(Error::usage(format!("a pipeline cannot name the folder {}", folder.display()))
                .hint("give it a UTF-8 name without `${{`")),
        }
    }
}

/// The pipeline's file, and what its owner has left to do.
pub fn draft(forge: Forge, project: &Project, backend: BackendKind) -> Result<(Draft, Vec<String>)> {
    // A project that is not in git yet is taken for the top of its repository.
    let checkout = Checkout::around(&project.folder).ok();
    let top = checkout.as_ref().map_or(&project.folder, |checkout| &checkout.top);
    let folder = project.folder.strip_prefix(top).unwrap_or(Path::new(""));
    project.require_whole()?;
    let depths = project.templates.keys().map(|name| Ok(project.lineage(name, backend)?.1.len()));
    let has_lfs = |folder: &Path| {
        std::fs::read_to_string(folder.join(".gitattributes")).is_ok_and(|text| text.contains("filter=lfs"))
    };
    let branch = checkout.as_ref().and_then(Checkout::main_branch).unwrap_or_else(|| "main".into());
    let facts = json!({
        // As GitHub's pattern. git allows none of its other wildcards in a name.
        "branch": branch.replace('+', r"\+").replace('!', r"\!"),
        "folder": forge.spell(&Path::new(".").join(folder))?,
        "backend": backend,
        "submodules": top.join(".gitmodules").exists(),
        "lfs": has_lfs(top) || has_lfs(&project.folder),
        "waves": depths.collect::<Result<Vec<_>>>()?.into_iter().max().unwrap_or(1),
    });

    let mut todo =
        vec!["set the CI variables TMPL_URL and TMPL_SHA256 to a tmpl binary and its hash".to_owned()];
    todo.push(match backend {
        BackendKind::Boat => "add the secret BOAT_API_KEY".into(),
        _ => "set `registry` in tmpl.toml, so that runners share their builds".into(),
    });
    todo.push("run `tmpl lock`, and commit the locks with the pipeline".into());
    let (file, text) = match forge {
        Forge::Github => (".github/workflows/templates.yml", include_str!("github.yml.j2")),
        Forge::Gitlab if !top.join(".gitlab-ci.yml").exists() => {
            (".gitlab-ci.yml", include_str!("gitlab.yml.j2"))
        }
        Forge::Gitlab => {
            todo.push("add `include: .gitlab/templates.yml` to .gitlab-ci.yml".into());
            (".gitlab/templates.yml", include_str!("gitlab.yml.j2"))
        }
    };
    if matches!(forge, Forge::Gitlab) {
        todo.push("add a weekly pipeline schedule".into());
    }

    let mut jinja = minijinja::Environment::new();
    let syntax =
        minijinja::syntax::SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build();
    jinja.set_syntax(syntax.context(|| "cannot make the pipeline")?);
    jinja.set_undefined_behavior(minijinja::UndefinedBehavior::Strict);
    jinja.add_function("expression", |text: String| format!("${{{{ {text} }}}}"));
    jinja.add_filter("quoted", quoted);
    let text =
        jinja.render_str(text, minijinja::value::Serde(facts)).context(|| "cannot make the pipeline")?;
    Ok((Draft::text(top.join(file), text), todo))
}

/// A JSON string is YAML, but for the characters that YAML forbids or takes for line ends.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c.is_control() || "\u{2028}\u{2029}\u{feff}".contains(c) {
        true => format!("\\u{:04x}", u32::from(c)),
        false => c.into(),
    };
    serde_json::Value::from(text).to_string().chars().map(escape).collect()
}
