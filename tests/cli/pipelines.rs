//! The pipelines of `init --ci`, run as their forges would run them: on runners with empty disks, by their own
//! rules, and with only the variables and rights that each event has.

mod dind;
mod github;
mod gitlab;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::debs::shell;
use crate::support::git::git;
use crate::support::registry::{self, Registry};
use crate::support::{Output, Project};

const BINARY: &str = env!("CARGO_BIN_EXE_tmpl");
/// The value of the secret TOKEN.
const TOKEN: &str = "a-vendors-token";

/// A repository whose `topic` branch changes a parent, with its project in a folder below the top.
struct Forge {
    origin: Project,
    registry: Registry,
    pipeline: Value,
}

impl Forge {
    fn new(kind: &str, file: &str) -> Self {
        let (origin, registry) =
            (Project::with_app("step = [{ name = 'fill', script = 'fill.sh' }]"), Registry::locked());
        origin.write("templates/child.toml", "from = 'app'\nstep = [{ name = 'top', run = 'true' }]");
        origin.write(
            "templates/paid.toml",
            "from = 'app'\nstep = [{ name = 'pay', run = 'true', secrets = ['TOKEN'] }]",
        );
        origin.write("templates/other.toml", "from = 'busybox'\nstep = [{ name = 'other', run = 'true' }]");
        origin.write("fill.sh", "echo old >/opt/value");
        registry.share(&origin);
        origin.tmpl("inputs --write").ok();
        shell(&origin.folder, "mkdir .in && mv * .in && mv .in 'our ops'");
        origin.commit();
        origin.tmpl(&format!("-C 'our ops' init --ci {kind}")).ok().says("TMPL_URL").says("TOKEN");
        let pipeline = with_binary(&origin, file);
        origin.commit();
        git(&origin.folder, "switch --quiet --create topic");
        origin.write("our ops/fill.sh", "echo new >/opt/value");
        origin.commit();
        Self { origin, registry, pipeline }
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
            .code()
            == Some(0)
    }
}

/// A pipeline once its owner has said where tmpl is.
fn with_binary(origin: &Project, file: &str) -> Value {
    // Each job downloads and hashes it, which would take the real one most of the job's time.
    let (binary, script) = (origin.beside("release"), format!("#!/bin/sh\nexec '{BINARY}' \"$@\"\n"));
    fs::write(&binary, &script).unwrap();
    let hash = registry::digest(script.as_bytes()).replace("sha256:", "");
    origin.replace(file, "TMPL_URL: \"\"", &format!("TMPL_URL: 'file://{}'", binary.display()));
    origin.replace(file, "TMPL_SHA256: \"\"", &format!("TMPL_SHA256: '{hash}'"));
    serde_yaml_ng::from_str(&origin.read(file)).unwrap()
}

/// A fresh checkout. Each of `stand_ins` is a program and its script, for what would change this host or leave it.
fn runner(origin: &Project, stand_ins: &[(&str, &str)]) -> Project {
    let mut runner = Project::empty();
    // GitLab's umask.
    shell(&runner.folder, &format!("umask 0; git clone --quiet '{}' .", origin.folder.display()));
    for (program, script) in stand_ins {
        runner.write(&format!("../stand-ins/{program}"), format!("#!/bin/sh\n{script}\n"));
        runner.chmod(&format!("../stand-ins/{program}"), 0o755);
    }
    // The job must find tmpl where it installs it.
    runner.prepend_to_path(&runner.beside("stand-ins"));
    runner.set_env("DOCKER_CONFIG", runner.beside("docker"));
    runner.set_env("TMPDIR", runner.beside(""));
    runner
}

fn bash(runner: &Project, folder: &str, script: &str) -> Output {
    let mut bash = runner.program("bash");
    bash.envs(&runner.env).args(["-eo", "pipefail", "-c", script]).current_dir(runner.path(folder));
    bash.output().unwrap().into()
}

/// Both forges' expressions are minijinja's, but for the spelling of three operators.
fn evaluate(expression: &str, context: &Value) -> minijinja::Value {
    let expression = expression.replace("&&", "and").replace("||", "or").replace("!(", "not (");
    let mut jinja = minijinja::Environment::new();
    jinja.set_undefined_behavior(minijinja::UndefinedBehavior::Chainable);
    jinja.compile_expression(&expression).unwrap().eval(minijinja::value::Serde(context)).unwrap()
}

fn entries(map: &Value) -> impl Iterator<Item = (&str, &Value)> {
    map.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
}

fn sorted(mut steps: Vec<&str>) -> Vec<&str> {
    steps.sort();
    steps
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

#[test]
fn a_qemu_job_installs_each_program_that_the_backend_runs() {
    let project = Project::new();
    let owners =
        shell(&project.folder, "dpkg --search bin/qemu-system-x86_64 bin/qemu-img bin/mke2fs bin/dumpe2fs");
    for (forge, file) in [("github", ".github/workflows/templates.yml"), ("gitlab", ".gitlab-ci.yml")] {
        project.tmpl(&format!("init --ci {forge} --backend qemu")).ok();
        let pipeline = project.read(file);
        let install = pipeline.lines().find(|line| line.contains("apt-get install")).unwrap();
        for (package, _) in owners.lines().map(|line| line.split_once(':').unwrap()) {
            assert!(install.split(' ').any(|word| word == package), "no {package} in {install}");
        }
    }
}
