//! `tmpl doctor` on each hosted registry's front.

use super::hosted::hosted;
use super::{CHILD, NAME};
use crate::support::front::Service::*;
use crate::support::front::{Front, READER};
use crate::support::registry::{PASSWORD, USER};
use crate::support::{ARCH, Checked, Project, busybox};

fn rehearse(project: &Project, code: i32) -> Checked {
    project
        .tmpl("doctor --backend local --yes")
        .exits(code)
        .never_says("horse")
        .never_says("t0ken")
        .never_says("s1gned")
}

fn tags(front: &Front) -> Vec<(String, Option<String>)> {
    let mut tags = front.registry.tags("team/app");
    tags.sort();
    tags.into_iter().map(|tag| (tag.clone(), front.registry.tagged("team/app", &tag))).collect()
}

#[test]
#[ignore = "run by scripts/test-daemons"]
fn a_new_account_passes_on_every_service_and_is_told_what_is_left() {
    for service in [Harbor, DockerHub, Ghcr, Artifactory, Ecr, GitLab, Quay, ArtifactRegistry, Acr] {
        let (front, project) = hosted(service);
        let report = rehearse(&project, 0);
        let failed: Vec<_> = report.stdout.lines().filter(|line| line.starts_with("✗ registry")).collect();
        if matches!(service, DockerHub | Ghcr) {
            assert!(failed.len() == 1 && failed[0].contains("team/app:tmpl-doctor is left"), "{report}");
            assert_eq!(front.registry.tags("team/app"), ["tmpl-doctor"]);
        } else {
            assert!(failed.is_empty() && tags(&front).is_empty(), "{service:?}: {report}");
        }
        report.says("✓ registry: names").says("✓ registry: tags");
    }
}

#[test]
fn it_says_its_cost_before_it_writes_and_moves_no_name() {
    let (front, project) = hosted(GitLab);
    project.tmpl("build").ok();
    let before = tags(&front);
    front.registry.requests();
    let offer = project.tmpl("doctor --backend local").ok().says("registry: not rehearsed");
    offer.says("5.00 MiB").says(&format!("{}/team/app:tmpl-doctor", front.host));
    assert_eq!(front.registry.writes(), [""; 0]);

    front.state().pull_limit = Some(100);
    rehearse(&project, 0).says("5.00 MiB").says("100 are left").says("✓ registry: clean-up");
    assert_eq!(tags(&front), before);
    assert!(!front.registry.writes().iter().any(|request| request.contains(NAME)));
}

#[test]
fn it_finds_each_setting_that_would_stop_a_build() {
    let (front, mut project) = hosted(Ecr);
    project.write("templates/child.toml", CHILD);
    front.state().repositories.remove("team/child");
    rehearse(&project, 1).says("✗ registry: repositories").says("--repository-name team/child");
    front.state().repositories.insert("team/child".into());

    front.log_in(&mut project, USER, "wrong-horse");
    rehearse(&project, 1).says("refuses the credentials");
    front.log_in(&mut project, READER, PASSWORD);
    rehearse(&project, 1).says("reader is not authorized");
    front.log_in(&mut project, USER, PASSWORD);

    for (limit, subject) in [(1 << 20, "✗ registry: push"), (usize::MAX, "✗ registry: names")] {
        front.state().body_limit = Some(limit);
        front.state().immutable_tags = true;
        rehearse(&project, 1).says(subject);
        assert_eq!(tags(&front), []);
    }

    front.registry.put_image("team/app", "latest", ARCH, &[], &[&busybox::layer(&["theirs"])]);
    front.registry.requests();
    rehearse(&project, 1).says("was not made by tmpl");
    assert_eq!(front.registry.writes(), [""; 0]);
}
