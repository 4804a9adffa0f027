//! A CI pipeline for a project: proposals are built and proved, the main branch publishes those very
//! builds, and a weekly run renews, checks and moves the pins.

use std::collections::BTreeSet;
use std::path::Path;

use clap::ValueEnum;
use serde_json::json;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::target::BackendKind;
use tmpl_engine::since::Checkout;
use tmpl_model::project::Project;

use super::Draft;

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

    /// What the owner must do for the jobs to reach the registry on the host `registry`, and their secrets.
    fn access(self, backend: BackendKind, registry: Option<&str>, secrets: &BTreeSet<&str>) -> Vec<String> {
        let registry = match (self, registry) {
            _ if backend == BackendKind::Boat => None,
            (Self::Github, None) => Some("set `registry` in tmpl.toml, such as ghcr.io/OWNER/REPOSITORY in lower case, so that runners share their builds".into()),
            (Self::Gitlab, None) => Some("set `registry` in tmpl.toml, such as registry.gitlab.com/GROUP/PROJECT, so that runners share their builds".into()),
            (Self::Github, Some("ghcr.io")) | (Self::Gitlab, Some("registry.gitlab.com")) => None,
            (Self::Github, Some(host)) => Some(format!("add the secrets REGISTRY_USERNAME and REGISTRY_PASSWORD for {host}")),
            (Self::Gitlab, Some(host)) => Some(format!("unless {host} is GitLab's own, add its login to the variable DOCKER_AUTH_CONFIG")),
        };
        let secret = |name| match self {
            Self::Github => format!("add the secret {name}"),
            Self::Gitlab => {
                format!("add the masked variable {name}; a merge request gets it only if it is not protected")
            }
        };
        registry.into_iter().chain(secrets.iter().map(secret)).collect()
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
    let registry = project.settings.registry.as_ref().filter(|name| !name.is_off());
    let registry = registry.map(|name| name.repository("template")).transpose()?.map(|it| it.host);
    let steps = project.templates.values().flat_map(|template| &template.steps);
    let mut secrets: BTreeSet<_> = steps.flat_map(|step| &step.secrets).map(String::as_str).collect();
    secrets.extend((backend == BackendKind::Boat).then_some("BOAT_API_KEY"));
    let has_services = project.templates.values().any(|template| template.fork.compose.is_some());
    let facts = json!({
        // As GitHub's pattern. git allows none of its other wildcards in a name.
        "branch": branch.replace('+', r"\+").replace('!', r"\!"),
        "folder": forge.spell(&Path::new(".").join(folder))?,
        "backend": backend,
        "packages": match backend {
            BackendKind::Local => "passt",
            BackendKind::Qemu => "qemu-system-x86 qemu-utils e2fsprogs",
            BackendKind::Docker if has_services => "docker-cli docker-compose",
            BackendKind::Docker | BackendKind::Boat => "",
        },
        "registry": registry,
        "secrets": secrets,
        "submodules": top.join(".gitmodules").exists(),
        "lfs": has_lfs(top) || has_lfs(&project.folder),
        "waves": depths.collect::<Result<Vec<_>>>()?.into_iter().max().unwrap_or(1),
    });

    let mut todo =
        vec!["in the pipeline, set TMPL_URL and TMPL_SHA256 to a tmpl binary and its hash".to_owned()];
    todo.extend(forge.access(backend, registry.as_deref(), &secrets));
    todo.push("run `tmpl build`, and commit the locks with the pipeline".into());
    let (file, text) = match forge {
        Forge::Github => (".github/workflows/templates.yml", include_str!("github.yml.j2")),
        Forge::Gitlab if !top.join(".gitlab-ci.yml").exists() => {
            (".gitlab-ci.yml", include_str!("gitlab.yml.j2"))
        }
        Forge::Gitlab => {
            todo.push(
                "add `include: .gitlab/templates.yml` to .gitlab-ci.yml, whose `stages` must have `test`"
                    .into(),
            );
            (".gitlab/templates.yml", include_str!("gitlab.yml.j2"))
        }
    };
    todo.push(match forge {
        Forge::Github => "under Settings > Actions > General, let workflows create pull requests, or new pins come as an issue".into(),
        Forge::Gitlab => "add a weekly pipeline schedule on the default branch".into(),
    });

    let mut jinja = minijinja::Environment::new();
    let syntax =
        minijinja::syntax::SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build();
    jinja.set_syntax(syntax.context(|| "cannot make the pipeline")?);
    jinja.set_undefined_behavior(minijinja::UndefinedBehavior::Strict);
    jinja.add_function("expression", |text: String| format!("${{{{ {text} }}}}"));
    jinja.add_function("prove_fork", |base: &str| minijinja::render!(include_str!("fork.sh.j2"), base));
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
