//! The first run, and the days after it, on each hosted registry's front.

use serde_json::json;

use super::{APP, CHILD, NAME, edit};
use crate::support::Project;
use crate::support::front::Service::{self, *};
use crate::support::front::{Front, READER, STRANGER, WRITER};
use crate::support::git::git;
use crate::support::registry::{PASSWORD, USER};

/// A project that is logged in. ECR's repositories have been created.
pub fn hosted(service: Service) -> (Front, Project) {
    let (front, mut project) = (Front::start(service), Project::with_app(APP));
    front.share(&mut project);
    if service == Ecr {
        front.state().repositories.extend(["team/app".into(), "team/child".into()]);
    }
    (front, project)
}

fn build_of(project: &Project) -> String {
    project.tmpl("resolve app --json").ok().json()["build"].as_str().unwrap().to_owned()
}

fn a_team_pushes_adopts_rolls_back_and_collects(service: Service) {
    let (front, mut project) = hosted(service);
    project.write("templates/child.toml", CHILD);
    let before = front.state().repositories.clone();
    assert_eq!(project.status("app")["state"], "missing");
    project.tmpl("build --dry-run").ok();
    assert_eq!(front.state().repositories, before);
    front.log_in(&mut project, USER, "wrong-horse");
    let refused = project.tmpl("build").exits(1).says(&front.host).says("refuses the credentials");
    assert_eq!(refused.says("config.json").says("docker login").never_says("horse").steps_run(), [""; 0]);

    // The helper's password and all tokens expire before a layer, and again before the receipt.
    front.use_helper(&mut project);
    front.state().expiries =
        vec!["PUT /v2/team/app/blobs/".into(), format!("PUT /v2/team/app/manifests/{NAME}")];
    project.tmpl("build").ok().never_says("warning");
    assert_eq!(front.state().expiries, [""; 0]);
    let (first, chance) = (build_of(&project), project.in_fork("cat /opt/chance"));

    let other = project.on_another_runner();
    assert_eq!(other.tmpl("build").ok().says("child: adopted").steps_run(), [""; 0]);
    // It takes the first build's tag of the fingerprint, as well as the name.
    other.tmpl("build app --force").ok();
    let second = build_of(&other);

    let third = project.on_another_runner();
    third.tmpl("rollback app").ok().says(&first);
    assert_eq!(third.in_fork("cat /opt/chance"), chance);
    third.tmpl(&format!("promote app@{}", &second[..8])).ok();
    assert_eq!(build_of(&project), second);
    other.tmpl("gc --keep 1 --max-size 0").ok();
    other.tmpl("rollback app").ok().says(&first);
    assert_eq!(other.in_fork("cat /opt/chance"), chance);
    assert_eq!(front.state().deletions, 0);
}

macro_rules! on {
    ($name:ident: $service:ident $(, $attribute:meta)?) => {
        #[test]
        $(#[$attribute])?
        fn $name() {
            a_team_pushes_adopts_rolls_back_and_collects($service);
        }
    };
}
on!(harbor: Harbor);
on!(ghcr: Ghcr);
on!(docker_hub: DockerHub, ignore = "run by scripts/test-daemons");
on!(artifactory: Artifactory, ignore = "run by scripts/test-daemons");
on!(ecr: Ecr, ignore = "run by scripts/test-daemons");
on!(gitlab: GitLab, ignore = "run by scripts/test-daemons");
on!(quay: Quay, ignore = "run by scripts/test-daemons");
on!(artifact_registry: ArtifactRegistry, ignore = "run by scripts/test-daemons");
on!(acr: Acr, ignore = "run by scripts/test-daemons");

#[test]
#[ignore = "run by scripts/test-daemons"]
fn a_repository_that_may_not_be_read_is_not_taken_for_a_new_one() {
    for service in [DockerHub, Ghcr, Artifactory, Ecr] {
        let (front, mut project) = hosted(service);
        project.tmpl("build").ok();
        let published = front.registry.tagged("team/app", NAME);
        edit(&project, "one", "two");

        front.log_in(&mut project, STRANGER, PASSWORD);
        let refused = project.tmpl("build").exits(1).says("cannot push to").says("config.json");
        assert_eq!(refused.never_says("refuses the credentials").steps_run(), [""; 0]);
        let ran = project.tmpl("run app -- cat /opt/value").ok().says("this machine's builds");
        assert_eq!(ran.stdout, "one\n");
        front.log_in(&mut project, WRITER, PASSWORD);
        project.tmpl("build").exits(1).says("cannot read");
        project.set_docker_config(&json!({}));
        project.tmpl("status").exits(1).says("no credentials were found");
        assert_eq!(front.registry.tagged("team/app", NAME), published);
    }
}

#[test]
fn a_tag_that_is_forbidden_is_not_taken_for_one_that_is_absent() {
    let (front, mut project) = hosted(Artifactory);
    project.tmpl("build").ok();
    front.log_in(&mut project, READER, PASSWORD);
    front.state().forbidden = vec![format!("manifests/{NAME}")];
    project.tmpl("status").exits(1).says("blocked by the download policy");
    // Without a list of tags, it is enough that the rest of the repository can be read.
    front.state().forbidden = vec!["tags/list".into()];
    project.on_another_runner().tmpl("build").ok().says("adopted");
}

#[test]
fn harbors_policy_against_unscanned_images_is_named() {
    let (front, project) = hosted(Harbor);
    front.state().forbidden = vec![format!("manifests/{NAME}")];
    project.tmpl("status").exits(1).says("it has not been scanned").says("use a Harbor project that");
}

#[test]
fn an_identity_token_serves_as_a_password_where_the_login_takes_no_form() {
    let (front, mut project) = hosted(GitLab);
    let entry = json!({ "username": USER, "identitytoken": PASSWORD });
    project.set_docker_config(&json!({ "auths": { &front.host: entry } }));
    assert_eq!(project.status("app")["state"], "missing");
}

#[test]
fn an_upload_that_the_registry_has_dropped_is_begun_again() {
    let (front, project) = hosted(GitLab);
    front.state().uploads_to_drop = 2;
    project.tmpl("build").ok();
    assert_eq!(front.state().uploads_to_drop, 0);
    project.on_another_runner().tmpl("build").ok().says("adopted");
}

#[test]
fn the_repositories_that_ecr_lacks_are_named_before_anything_is_built() {
    let (front, project) = hosted(Ecr);
    project.write("templates/child.toml", CHILD);
    front.state().repositories.clear();
    let create = |name| format!("aws ecr create-repository --repository-name team/{name}");
    let refused = project.tmpl("build").exits(1).says("does not exist in the registry with id");
    assert_eq!(refused.says(&create("app")).says(&create("child")).steps_run(), [""; 0]);
    project.tmpl("build --registry off").ok();
    project.tmpl("push").exits(1).says(&create("app")).says(&create("child"));
    front.state().repositories.insert("team/app".into());
    project.tmpl("push").exits(1).never_says(&create("app")).says(&create("child"));
    project.tmpl("push app").ok();
}

#[test]
#[ignore = "run by scripts/test-daemons"]
fn a_refusal_has_the_registrys_words_and_the_next_move_and_the_name_stays() {
    for service in [Harbor, DockerHub, Ecr, Quay] {
        let (front, project) = hosted(service);
        project.tmpl("build").ok();
        let published = build_of(&project);
        edit(&project, "one", "two");
        front.state().body_limit = Some(100);
        project.tmpl("build").exits(1).says(&front.host).says("413").says("raise the limit");
        front.state().body_limit = None;
        front.state().immutable_tags = true;
        let refused = project.tmpl("build").exits(1).says(&front.host).says("immutab");
        refused.says("let the tags of").never_says("docker login");
        assert_eq!(build_of(&project), published);
    }
}

#[test]
fn docker_hub_is_asked_for_each_manifest_once() {
    let (front, project) = hosted(DockerHub);
    front.state().pull_limit = Some(2);
    for words in ["build", "status --check", "build", "resolve app", "run app -- true"] {
        project.tmpl(words).ok();
    }
    assert_eq!(front.state().pulls, 0);
    // The image, and the index that has its receipt.
    let other = project.on_another_runner();
    other.tmpl("build").ok().says("adopted");
    other.tmpl("status --check").ok();
    assert_eq!(front.state().pulls, 2);
    project.on_another_runner().tmpl("status").exits(75).says("You have reached your pull rate limit");

    // A copy that is damaged is fetched again.
    front.state().pull_limit = None;
    let image = front.registry.tagged("team/app", NAME).unwrap();
    std::fs::write(other.home.join("downloads").join(&image["sha256:".len()..]), "{}").unwrap();
    other.tmpl("status --check").ok();
    assert_eq!(front.state().pulls, 3);
}

#[test]
fn an_image_names_the_repository_that_it_was_built_from() {
    const SOURCE: &str = "org.opencontainers.image.source";
    let (front, project) = hosted(Ghcr);
    project.commit();
    git(&project.folder, "remote add origin https://me:hunter2@git.example.invalid/acme/kits.git");
    project.tmpl("build").ok();
    let registry = &front.registry;
    let image = registry.manifest("team/app", NAME);
    let config = std::fs::read_to_string(registry.file(image["config"]["digest"].as_str().unwrap())).unwrap();
    assert!(!config.contains("hunter2"));
    let config: serde_json::Value = serde_json::from_str(&config).unwrap();
    let indexes =
        ["latest", &format!("{NAME}-{}", build_of(&project))].map(|it| registry.manifest("team/app", it));
    let annotations = indexes.iter().chain([&image]).map(|manifest| &manifest["annotations"]);
    for said in annotations.chain([&config["config"]["Labels"]]) {
        assert_eq!(said[SOURCE], "https://git.example.invalid/acme/kits");
    }

    // It is the build's, so a checkout of a fork exports the same image.
    let fork = project.on_another_runner();
    git(&fork.folder, "remote set-url origin git@git.example.invalid:me/kits");
    let digest = fork.tmpl("export app -o app.tar").ok().stdout;
    assert_eq!(Some(digest.trim()), registry.tagged("team/app", NAME).as_deref());
}
