//! A teammate with only the checkout builds from what the registry keeps.

use std::fs;

use super::{assert_has_fetched, fetching, set_private_step, with_private};
use crate::gateway::project;
use crate::support::front::Front;
use crate::support::front::Service::{Artifactory, DockerHub, GitLab};
use crate::support::registry::{Mishap, Registry, digest};
use crate::support::site::Site;

/// The digests that some tagged manifest lists, and that a registry therefore does not collect.
fn kept(registry: &Registry) -> Vec<String> {
    let tags = registry.tags("team/app").into_iter().filter(|tag| tag.starts_with("fetches-"));
    let layers =
        tags.flat_map(|tag| registry.manifest("team/app", &tag)["layers"].as_array().unwrap().clone());
    layers.map(|layer| layer["digest"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_teammate_builds_after_upstream_has_gone() {
    let ((site, project), registry) = (fetching(), Registry::start());
    registry.share(&project);
    registry.spoil("PUT manifests/fetches-", 1, Mishap::Answer(400));
    project.tmpl("build").exits(1);
    assert_eq!(project.tmpl("build").ok().says("keep 3 fetched files").steps_run(), [""; 0]);
    assert!(kept(&registry).contains(&digest(b"the tool")) && kept(&registry).len() == 3);

    registry.requests();
    project.tmpl("push").ok();
    let teammate = project.on_another_runner();
    teammate.tmpl("build").ok().says("adopted");
    assert_eq!(registry.writes(), [""; 0]);

    // One that is damaged there comes from upstream.
    site.clear();
    site.file("/tool-1", "the tool");
    let asked = site.server.requests().len();
    fs::write(registry.file(&digest(b"the tool")), "the fool").unwrap();
    teammate.tmpl("build --force --locked").ok().says("is damaged in the registry");
    assert_has_fetched(&teammate);
    assert_eq!(site.server.requests().len(), asked + 1);
    fs::write(registry.file(&digest(b"the tool")), "the tool").unwrap();

    drop(site);
    let third = project.on_another_runner();
    third.replace("templates/app.toml", ">/opt/tool", ">/opt/tool; touch /opt/edited");
    assert_eq!(third.tmpl("build").ok().never_says("warning").steps_run().len(), 2);
    assert_has_fetched(&third);
    registry.requests();
    third.tmpl("build --force").ok();
    assert!(registry.requests().iter().all(|request| !request.contains(&digest(b"the tool"))));
}

#[test]
fn a_private_body_goes_there_only_if_its_step_says_so() {
    let ((_site, project), registry) = (with_private(""), Registry::start());
    project.tmpl("build").ok();
    registry.share(&project);
    // A registry that lacks them is no error.
    project.on_another_runner().tmpl("build").ok().says("leaving 1 private file out").never_says("warning");
    project.tmpl("push --no-publish").ok();
    assert_eq!(kept(&registry), [digest(b"for all")]);
    assert!(!registry.file(&digest(b"for us")).exists());

    set_private_step(&project, "share_private = true");
    project.tmpl("push --no-publish").ok();
    assert!(kept(&registry).contains(&digest(b"for us")));
}

#[test]
fn hosted_registries_keep_them_too() {
    for (service, files) in [(DockerHub, 2), (Artifactory, 2), (GitLab, 101)] {
        let (site, front) = (Site::start(), Front::start(service));
        (1..=files).for_each(|number| site.file(&format!("/{number}"), format!("file {number};")));
        let mut project = project(&site, &format!("get \"$F/[1-{files}]\" >/opt/all"));
        front.share(&mut project);
        project.tmpl("build").ok().never_says("warning");
        drop(site);
        let teammate = project.on_another_runner();
        teammate.tmpl("build --force").ok().never_says("warning");
        assert!(teammate.in_fork("cat /opt/all").ends_with(&format!("file {files};")));
    }
}
