//! The pipelines of `init --ci`: their commands are run as runners with empty disks would run them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::git::git;
use crate::support::registry::{self, Registry};
use crate::support::{Output, Project};

const BINARY: &str = env!("CARGO_BIN_EXE_tmpl");

/// A repository whose `topic` branch changes a parent, with its project in a folder below the top.
struct Forge {
    origin: Project,
    registry: Registry,
    pipeline: Value,
    hash: String,
}

impl Forge {
    fn new(kind: &str, file: &str) -> Self {
        let (origin, registry) =
            (Project::with_app("step = [{ name = 'fill', script = 'fill.sh' }]"), Registry::locked());
        origin.write("templates/child.toml", "from = 'app'\nstep = [{ name = 'top', run = 'true' }]");
        origin.write("fill.sh", "echo old >/opt/value");
        registry.share(&origin);
        origin.tmpl("inputs --write").ok();
        assert!(
            origin
                .program("sh")
                .args(["-c", "mkdir .in && mv * .in && mv .in 'our ops'"])
                .status()
                .unwrap()
                .success()
        );
        origin.commit();
        origin.tmpl(&format!("-C 'our ops' init --ci {kind}")).ok().says("TMPL_URL");
        origin.commit();
        git(&origin.folder, "switch --quiet --create topic");
        origin.write("our ops/fill.sh", "echo new >/opt/value");
        origin.commit();
        let pipeline = serde_yaml_ng::from_str(&origin.read(file)).unwrap();
        let hash = registry::digest(&fs::read(BINARY).unwrap()).replace("sha256:", "");
        Self { origin, registry, pipeline, hash }
    }

    /// A fresh checkout, with what both forges' settings would give it.
    fn runner(&self, variables: &[(&str, &str)]) -> Project {
        let mut runner = Project::empty();
        git(&runner.folder, &format!("clone --quiet '{}' .", self.origin.folder.display()));
        runner.set_env("PATH", std::env::var("PATH").unwrap());
        runner.set_env("TMPL_URL", format!("file://{BINARY}"));
        runner.set_env("TMPL_SHA256", &self.hash);
        runner.set_env("DOCKER_CONFIG", runner.beside("docker"));
        variables.iter().for_each(|(name, value)| runner.set_env(name, value));
        runner
    }

    /// Runs a GitHub job. Returns what it printed, and its outputs and summary.
    fn github(&self, job: &str, name: &str) -> (Output, String) {
        let login = [
            ("REGISTRY_HOST", &*self.registry.host),
            ("GITHUB_ACTOR", registry::USER),
            ("PASSWORD", registry::PASSWORD),
        ];
        let mut runner = self.runner(&[&login[..], &[("GITHUB_BASE_REF", "main"), ("NAME", name)]].concat());
        let (temporary, said) = (runner.beside("temporary"), runner.beside("said"));
        runner.set_env("RUNNER_TEMP", &temporary);
        runner.set_env("GITHUB_PATH", temporary.join("path"));
        runner.set_env("GITHUB_OUTPUT", &said);
        runner.set_env("GITHUB_STEP_SUMMARY", &said);
        let steps = self.pipeline["jobs"][job]["steps"].as_array().unwrap().iter();
        // That one step changes the host's own settings.
        let steps =
            steps.filter(|step| step["name"] != "Prepare the runner").filter_map(|step| step["run"].as_str());
        let script: String =
            steps.map(|text| format!("(\n{text}\n)\nPATH=$(cat \"$GITHUB_PATH\"):$PATH\n")).collect();
        let folder = self.pipeline["defaults"]["run"]["working-directory"].as_str().unwrap();
        (shell(&runner, folder, &script), fs::read_to_string(said).unwrap_or_default())
    }

    fn gitlab(&self, job: &str) -> Output {
        let (base, shared) = (git(&self.origin.folder, "rev-parse main"), &self.pipeline[".templates"]);
        let mut runner = self.runner(&[
            ("CI_REGISTRY", &self.registry.host),
            ("CI_REGISTRY_USER", registry::USER),
            ("CI_REGISTRY_PASSWORD", registry::PASSWORD),
            ("CI_MERGE_REQUEST_DIFF_BASE_SHA", &base),
            ("TMPL_FOLDER", shared["variables"]["TMPL_FOLDER"].as_str().unwrap()),
        ]);
        runner.set_env("CI_PROJECT_DIR", runner.folder.clone());
        runner.set_env("TMPDIR", runner.beside(""));
        let lines =
            [&shared["before_script"], &self.pipeline[job]["script"]].map(|lines| lines.as_array().unwrap());
        let lines = lines.into_iter().flatten().map(|line| line.as_str().unwrap());
        shell(&runner, ".", &lines.filter(|line| !line.starts_with("apt-get")).collect::<Vec<_>>().join("\n"))
    }

    fn merge(&self) {
        git(&self.origin.folder, "switch --quiet main");
        git(&self.origin.folder, "merge --quiet topic");
    }

    fn is_published(&self, template: &str) -> bool {
        let mut asker = Project::empty();
        self.registry.log_in(&mut asker, registry::PASSWORD);
        let project = self.origin.name();
        asker
            .tmpl(&format!("resolve {template} --project {project} --registry {}/team", self.registry.host))
            .code
            == Some(0)
    }
}

fn shell(runner: &Project, folder: &str, script: &str) -> Output {
    let mut bash = runner.program("bash");
    // The job must find tmpl where it installs it.
    bash.envs(&runner.env).args(["-eo", "pipefail", "-c", script]).current_dir(runner.path(folder));
    Output::from(bash.output().unwrap()).ok()
}

#[test]
fn on_github_a_pull_request_builds_and_main_only_publishes() {
    let forge = Forge::new("github", ".github/workflows/templates.yml");
    let (_, said) = forge.github("plan", "");
    assert!(said.contains("### 2 templates affected") && said.contains("`changed: fill.sh`"), "{said}");
    let waves: BTreeMap<_, _> = said.lines().filter_map(|line| line.split_once('=')).collect();
    assert_eq!(waves, [("wave-0", r#"["app"]"#), ("wave-1", r#"["child"]"#)].into());
    assert_eq!(forge.github("build-0", "app").0.steps_run(), ["fill"]);
    assert_eq!(forge.github("build-1", "child").0.steps_run(), ["top"]);
    assert!(forge.github("plan", "").1.ends_with("wave-0=[]\nwave-1=[]\n") && !forge.is_published("app"));

    forge.merge();
    assert_eq!(forge.github("publish", "").0.never_says("start a fork").steps_run(), [""; 0]);
    assert!(forge.is_published("app") && forge.is_published("child"));
    assert_eq!(forge.github("weekly", "").0.says("child: passed").steps_run(), [""; 0]);
}

#[test]
fn on_gitlab_a_merge_request_builds_and_main_only_publishes() {
    let forge = Forge::new("gitlab", ".gitlab-ci.yml");
    assert_eq!(forge.gitlab("templates:prove").says("changed: fill.sh").steps_run(), ["fill", "top"]);
    assert!(!forge.is_published("app"));
    forge.merge();
    assert_eq!(forge.gitlab("templates:publish").never_says("start a fork").steps_run(), [""; 0]);
    assert!(forge.is_published("child"));
    assert_eq!(forge.gitlab("templates:weekly").says("child: passed").steps_run(), [""; 0]);
}

#[test]
fn a_forge_expands_nothing_in_a_folders_or_a_branchs_name() {
    let (project, folder) = (Project::empty(), "a $HOME ${b} \"c\" #d: \\e\u{85}");
    project.write(&format!("{folder}/tmpl.toml"), "");
    project.write("${{ x }}/tmpl.toml", "");
    project.commit();
    git(&project.folder, "branch --move c++");
    git(&project.folder, "symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/c++");
    let pipeline = |forge: &str, file: &str| -> Value {
        project.tmpl(&format!("-C '{folder}' init --ci {forge}")).ok();
        serde_yaml_ng::from_str(&project.read(file)).unwrap()
    };
    project.tmpl("-C '${{ x }}' init --ci github").exits(2).says("cannot name the folder");
    let github = pipeline("github", ".github/workflows/templates.yml");
    assert_eq!(github["defaults"]["run"]["working-directory"], format!("./{folder}"));
    assert_eq!(github["on"]["push"]["branches"][0], r"c\+\+");
    let gitlab = pipeline("gitlab", ".gitlab-ci.yml");
    assert_eq!(gitlab[".templates"]["variables"]["TMPL_FOLDER"], format!("./{}", folder.replace('$', "$$")));
}

#[test]
fn every_workflow_passes_actionlint() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let lint = |folder: &Path| {
        let workflows =
            fs::read_dir(folder.join(".github/workflows")).unwrap().map(|file| file.unwrap().path());
        let linted = Command::new(root.join("target/actionlint/bin/actionlint")).args(workflows).output();
        Output::from(linted.expect("scripts/setup installs actionlint")).ok();
    };
    lint(root);
    for backend in ["local", "docker", "qemu", "boat"] {
        let project = Project::empty();
        if backend == "boat" {
            project.write(".gitmodules", "");
            project.write(".gitattributes", "*.iso filter=lfs\n");
        }
        project.tmpl(&format!("init --ci github --backend {backend}")).ok();
        let workflow = project.read(".github/workflows/templates.yml");
        assert_eq!(workflow.matches("actions/checkout").count(), workflow.matches("fetch-depth: 0").count());
        assert_eq!(workflow.contains("submodules: recursive\n          lfs: true"), backend == "boat");
        lint(&project.folder);
        project.tmpl("init --ci github").exits(2).says("exists already");
        project.write(".gitlab-ci.yml", "ours");
        project
            .tmpl(&format!("init --ci gitlab --backend {backend}"))
            .ok()
            .says("include: .gitlab/templates.yml");
        serde_yaml_ng::from_str::<Value>(&project.read(".gitlab/templates.yml")).unwrap();
    }
}
