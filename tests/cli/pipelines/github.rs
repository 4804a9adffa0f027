//! GitHub Actions. A fork's pull request has no variables or secrets and a token that cannot write, and no workflow
//! may open a pull request until a setting allows it.

use std::collections::BTreeMap;
use std::fs;

use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::{Forge, TOKEN, bash, entries, evaluate, runner, sorted};
use crate::support::Checked;
use crate::support::git::git;
use crate::support::registry::{PASSWORD, USER};

const SUDO: &str = r#"echo "sudo $*""#;
const GH: &str = r#"
    case "$1 $2" in
    "pr create") echo "pull request create failed: GraphQL: GitHub Actions is not permitted to create or approve pull requests (createPullRequest)" >&2; exit 1 ;;
    "issue create") [ "$MAY_WRITE_ISSUES" = write ] && echo "gh $*" ;;
    *) exit 2 ;;
    esac"#;

fn forge() -> Forge {
    Forge::new("github", ".github/workflows/templates.yml")
}

/// The contexts of an event in the repository itself.
fn event(name: &str) -> Value {
    json!({
        "github": {
            "event_name": name, "repository": "acme/ops", "actor": "ada", "token": "for GitHub alone", "ref_name": "main",
            "event": { "repository": { "default_branch": "main" }, "pull_request": { "head": { "repo": { "full_name": "acme/ops" } } } },
        },
        "secrets": { "REGISTRY_USERNAME": USER, "REGISTRY_PASSWORD": PASSWORD, "TOKEN": TOKEN },
    })
}

impl Forge {
    /// Those that wait for no other.
    fn jobs_for(&self, event: &Value) -> Vec<&str> {
        let starts =
            |job: &Value| job["needs"].is_null() && evaluate(job["if"].as_str().unwrap(), event).is_true();
        entries(&self.pipeline["jobs"]).filter(|(_, job)| starts(job)).map(|(name, _)| name).collect()
    }

    /// Runs a job, less the steps that are `skipped`. Returns what it printed, and its outputs and summary.
    fn github_with(&self, job: &str, mut event: Value, skipped: &[(&str, &str)]) -> (Checked, String) {
        let (mut runner, job) =
            (runner(&self.origin, &[("sudo", SUDO), ("gh", GH)]), &self.pipeline["jobs"][job]);
        let (temporary, said) = (runner.beside("temporary"), runner.beside("said"));
        runner.set_env("RUNNER_TEMP", &temporary);
        runner.set_env("GITHUB_PATH", temporary.join("path"));
        runner.set_env("GITHUB_OUTPUT", &said);
        runner.set_env("GITHUB_STEP_SUMMARY", &said);
        runner.set_env("MAY_WRITE_ISSUES", job["permissions"]["issues"].as_str().unwrap_or_default());
        let given = "GITHUB_BASE_REF=main GITHUB_RUN_ID=7 GITHUB_RUN_ATTEMPT=1 GITHUB_REPOSITORY=acme/ops \
                     GITHUB_SERVER_URL=https://forge.invalid";
        let mut script = format!("export {given}\n{}", exports(&self.pipeline["env"], &event));
        script += &exports(&job["env"], &event);
        event["env"] = self.pipeline["env"].clone();
        for step in job["steps"].as_array().unwrap() {
            let instead = skipped.iter().find(|(name, _)| step["name"] == *name).map(|(_, run)| *run);
            let Some(run) = instead.or(step["run"].as_str()) else { continue };
            script += &format!(
                "(\n{}{run}\n)\nPATH=$(cat \"$GITHUB_PATH\"):$PATH\n",
                exports(&step["env"], &event)
            );
        }
        let folder = self.pipeline["defaults"]["run"]["working-directory"].as_str().unwrap();
        (bash(&runner, folder, &script).ok(), fs::read_to_string(said).unwrap_or_default())
    }

    fn github(&self, job: &str, event: Value) -> (Checked, String) {
        self.github_with(job, event, &[])
    }

    fn build(&self, wave: usize, name: &str) -> Checked {
        let mut event = event("pull_request");
        event["matrix"] = json!({ "name": name });
        self.github(&format!("build-{wave}"), event).0
    }
}

fn exports(variables: &Value, event: &Value) -> String {
    let expression = Regex::new(r"\$\{\{(.*?)\}\}").unwrap();
    let export = |(name, value): (&str, &Value)| {
        let value = expression
            .replace_all(value.as_str().unwrap(), |it: &Captures| evaluate(&it[1], event).to_string());
        format!("export {name}={}\n", shlex::try_quote(&value).unwrap())
    };
    entries(variables).map(export).collect()
}

#[test]
fn a_pull_request_builds_and_main_only_publishes() {
    let forge = forge();
    assert_eq!(forge.jobs_for(&event("pull_request")), ["plan"]);
    let (plan, said) = forge.github("plan", event("pull_request"));
    plan.says("sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0");
    assert!(said.contains("### 3 templates affected") && said.contains("`changed: fill.sh`"), "{said}");
    let waves: BTreeMap<_, _> = said.lines().filter_map(|line| line.split_once('=')).collect();
    assert_eq!(waves, [("wave-0", r#"["app","other"]"#), ("wave-1", r#"["child","paid"]"#)].into());
    for (wave, name, step) in
        [(0, "app", "fill"), (0, "other", "other"), (1, "child", "top"), (1, "paid", "pay")]
    {
        assert_eq!(forge.build(wave, name).steps_run(), [step]);
    }
    assert!(forge.github("plan", event("pull_request")).1.ends_with("wave-0=[]\nwave-1=[]\n"));
    assert!(!forge.is_published("app"));

    forge.merge();
    assert_eq!(forge.jobs_for(&event("push")), ["publish"]);
    assert_eq!(forge.github("publish", event("push")).0.never_says("start a fork").steps_run(), [""; 0]);
    assert!(forge.is_published("app") && forge.is_published("child"));
    let weekly = forge.github("weekly", event("schedule")).0;
    assert_eq!(weekly.says("child: passed").never_says("gh issue").steps_run(), [""; 0]);
}

#[test]
fn a_forks_pull_request_is_proved_with_no_variable_or_secret() {
    let (forge, mut fork, mut bot) = (forge(), event("pull_request"), event("pull_request"));
    bot["github"]["actor"] = "dependabot[bot]".into();
    fork["github"]["event"]["pull_request"]["head"]["repo"]["full_name"] = "ada/ops".into();
    fork["secrets"] = json!({});
    assert_eq!([forge.jobs_for(&fork), forge.jobs_for(&bot)], [["fork"]; 2]);
    let (proved, said) = forge.github("fork", fork.clone());
    assert_eq!(sorted(proved.says("paid needs secrets").steps_run()), ["fill", "top"]);
    assert!(said.contains("`changed: fill.sh`"), "{said}");
    git(&forge.origin.folder, "switch --quiet main");
    assert_eq!(forge.github("fork", fork).0.steps_run(), [""; 0]);
    assert_eq!(forge.registry.requests(), [""; 0]);
}

#[test]
fn new_pins_are_proposed_though_a_workflow_may_open_no_pull_request() {
    let (forge, mut by_hand) = (forge(), event("workflow_dispatch"));
    assert_eq!([forge.jobs_for(&event("schedule")), forge.jobs_for(&by_hand)], [["weekly"]; 2]);
    by_hand["github"]["ref_name"] = "topic".into();
    assert_eq!(forge.jobs_for(&by_hand), [""; 0]);

    // This project has no pins to move.
    let moved = r#"echo >>tmpl.toml; echo 'curl 8.1 -> 8.2' >"$RUNNER_TEMP/changes.txt""#;
    let skipped =
        [("Renew and check what is published", "true"), ("Move the pins, and prove the result", moved)];
    let weekly = forge.github_with("weekly", event("schedule"), &skipped).0.says("curl 8.1 -> 8.2");
    weekly.says("https://forge.invalid/acme/ops/compare/pins-7-1?expand=1").says("Settings > Actions");
    assert_eq!(git(&forge.origin.folder, "log -1 --format=%s pins-7-1"), "Move the pins");
}
