//! GitLab CI. A fork's merge request runs in the fork, with the fork's variables and its own login to the registry.

use serde_json::{Value, json};

use super::{Forge, TOKEN, bash, entries, evaluate, runner, sorted};
use crate::support::git::git;
use crate::support::registry::{PASSWORD, USER};
use crate::support::{Checked, Project};

/// A fresh checkout, with a pipeline's variables and then those that are `given`.
pub fn prepare(origin: &Project, pipeline: &Value, given: &Value) -> Project {
    let mut runner = runner(origin, &[("apt-get", "true")]);
    let (folder, own) = (runner.folder.display().to_string(), &pipeline[".templates"]["variables"]);
    runner.write("../project.tmp/made-by-the-runner", "");
    runner.set_env("CI_PROJECT_DIR", &folder);
    let certificates = given["DOCKER_TLS_CERTDIR"].as_str().unwrap_or_default();
    for (name, value) in entries(own).chain(entries(given)) {
        let value = value.as_str().unwrap().replace("$CI_PROJECT_DIR", &folder);
        runner.set_env(name, value.replace("$DOCKER_TLS_CERTDIR", certificates));
    }
    runner
}

pub fn script(pipeline: &Value, job: &str) -> String {
    lines(&pipeline[".templates"]["before_script"]) + &lines(&pipeline[job]["script"])
}

fn lines(list: &Value) -> String {
    list.as_array().into_iter().flatten().map(|line| format!("{}\n", line.as_str().unwrap())).collect()
}

impl Forge {
    /// The variables of a pipeline in the project itself.
    fn variables(&self, source: &str) -> Value {
        json!({
            "CI_PIPELINE_SOURCE": source, "CI_COMMIT_BRANCH": "main", "CI_DEFAULT_BRANCH": "main",
            "CI_MERGE_REQUEST_PROJECT_ID": "1", "CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "1",
            "CI_MERGE_REQUEST_DIFF_BASE_SHA": git(&self.origin.folder, "rev-parse main"),
            "CI_REGISTRY": self.registry.host, "CI_REGISTRY_USER": USER, "CI_REGISTRY_PASSWORD": PASSWORD,
            "TOKEN": TOKEN,
        })
    }

    fn job_for(&self, variables: &Value) -> Option<&str> {
        let holds = |rule: &str| evaluate(&rule.replace('$', ""), variables).is_true();
        let mut jobs =
            entries(&self.pipeline).filter(|(_, job)| job["rules"][0]["if"].as_str().is_some_and(holds));
        jobs.next().inspect(|_| assert!(jobs.next().is_none())).map(|(name, _)| name)
    }

    /// Runs the one job that these variables start.
    fn gitlab(&self, variables: &Value) -> (Checked, Project) {
        let (job, runner) =
            (self.job_for(variables).unwrap(), prepare(&self.origin, &self.pipeline, variables));
        let output = bash(&runner, ".", &script(&self.pipeline, job)).ok();
        bash(&runner, ".", &lines(&self.pipeline[job]["after_script"])).ok();
        (output, runner)
    }
}

#[test]
fn a_merge_request_builds_and_main_only_publishes() {
    let forge = Forge::new("gitlab", ".gitlab-ci.yml");
    let proved = forge.gitlab(&forge.variables("merge_request_event")).0.says("changed: fill.sh");
    assert_eq!(sorted(proved.steps_run()), ["fill", "other", "pay", "top"]);
    assert!(!forge.is_published("app"));
    forge.merge();

    // The registry may as well be another than GitLab's.
    let mut push = forge.variables("push");
    push.as_object_mut().unwrap().remove("CI_REGISTRY");
    let login = json!({ "auths": { &forge.registry.host: { "username": USER, "password": PASSWORD } } });
    push["DOCKER_AUTH_CONFIG"] = login.to_string().into();
    assert_eq!(forge.gitlab(&push).0.never_says("start a fork").steps_run(), [""; 0]);
    assert!(forge.is_published("child"));

    let mut schedule = forge.variables("schedule");
    let (weekly, runner) = forge.gitlab(&schedule);
    assert_eq!(weekly.says("child: passed").steps_run(), [""; 0]);
    assert!(runner.read("checks.xml").contains("child") && runner.read("pins.patch").is_empty());
    schedule["CI_COMMIT_BRANCH"] = "topic".into();
    assert_eq!(forge.job_for(&schedule), None);
}

#[test]
fn a_forks_merge_request_is_proved_with_none_of_the_projects_variables() {
    let forge = Forge::new("gitlab", ".gitlab-ci.yml");
    let mut fork = forge.variables("merge_request_event");
    fork["CI_MERGE_REQUEST_SOURCE_PROJECT_ID"] = "2".into();
    fork["CI_REGISTRY_PASSWORD"] = "the fork's".into();
    fork.as_object_mut().unwrap().remove("TOKEN");
    assert_eq!(sorted(forge.gitlab(&fork).0.says("paid needs secrets").steps_run()), ["fill", "top"]);
    assert_eq!(forge.registry.requests(), [""; 0]);
}
