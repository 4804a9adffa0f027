//! What one machine writes to a cache reaches only its own kind.

use std::fs;
use std::path::PathBuf;

use super::{TOKEN, TRACE, on_each};
use crate::support::leftovers::files_with;
use crate::support::{Project, wait_for_line};

on_each!(forks_and_steps_never_share_a_cache: local docker qemu);
fn forks_and_steps_never_share_a_cache(project: &mut Project) {
    let in_fork = |line: &str| {
        let caches = "--cache /opt/a --cache /opt/b,key=main --cache /opt/c,key=new,fallback=main";
        project.tmpl(&format!("run app {caches} -- sh -ec '{line}'")).ok().stdout
    };
    project.app("[[step]]\nrun = 'touch /opt/a/step /opt/c/step'\ncache = ['/opt/a', '/opt/c,key=main']");
    project.tmpl("build app").ok();
    assert_eq!(in_fork("find /opt -type f; touch /opt/a/fork /opt/b/fork"), "");
    project.app(
        "[[step]]\nrun = 'find /opt -type f >/seen'\ncache = ['/opt/a', '/opt/b,key=new,fallback=main']",
    );
    project.tmpl("build app").ok();
    assert_eq!(in_fork("cat /seen; ls /opt/a"), "/opt/a/step\nfork\n");
}

on_each!(a_secret_in_a_cache_reaches_no_later_step: local ordinary_user docker qemu boat);
fn a_secret_in_a_cache_reaches_no_later_step(project: &mut Project) {
    // Packed too, so that no search could know it.
    project.app(
        r#"
        [[step]]
        run = 'echo "$TOKEN" >/opt/c/plain; echo "$TOKEN" | gzip >/opt/c/packed.gz'
        secrets = ["TOKEN"]
        cache = ["/opt/c"]
        [[step]]
        run = '{ cat /opt/c/plain || :; zcat /opt/c/packed.gz || :; echo looked; } 2>/dev/null | tee /opt/seen'
        cache = ["/opt/c"]
        "#,
    );
    project.tmpl("build app --verbose").ok().says("looked").never_says(TRACE);
    assert_eq!(project.in_fork("cat /opt/seen"), "looked\n");
    assert_eq!(files_with(&project.home, TOKEN), [] as [PathBuf; 0]);
}

const WITH_SECRET: &str = "secrets = ['TOKEN']\ncache = ['/opt/c']";

on_each!(a_cache_lasts_for_a_step_with_secrets_unless_it_may_hold_one: local docker);
fn a_cache_lasts_for_a_step_with_secrets_unless_it_may_hold_one(project: &mut Project) {
    let step = |project: &Project, run: &str| project.app(&format!("[[step]]\nrun = '{run}'\n{WITH_SECRET}"));
    let seen = |project: &mut Project, round: &str| {
        project.set_env("TOKEN", format!("rotated-{round}"));
        step(project, &format!("ls -A /opt/c >/opt/seen; touch /opt/c/{round}"));
        project.tmpl("build app").ok();
        project.in_fork("cat /opt/seen")
    };
    assert_eq!(seen(project, "first"), "");
    assert_eq!(seen(project, "second"), "first\n");

    step(project, r#"echo "me:$TOKEN" | base64 >/opt/c/auth; exit 1"#);
    project.tmpl("build app").exits(1).says("TOKEN in /opt/c/auth, so the cache /opt/c was emptied");
    assert_eq!(seen(project, "third"), "");

    step(project, r#"echo "$TOKEN" >/opt/c/auth; echo "under" way; sleep 600"#);
    let mut build = project.spawn("build app --verbose");
    wait_for_line(build.stderr.as_mut().unwrap(), "under way");
    build.kill().unwrap();
    build.wait().unwrap();
    assert_eq!(seen(project, "fourth"), "");
}

on_each!(another_project_gets_no_layer_that_was_made_with_a_secret_or_a_cache: local);
fn another_project_gets_no_layer_that_was_made_with_a_secret_or_a_cache(project: &mut Project) {
    let ours = project.read("tmpl.toml");
    project.app(
        "step = [{ name = 'open', run = 'true' }, { name = 'fetch', run = 'true', secrets = ['TOKEN'] }]",
    );
    project.write(
        "templates/cached.toml",
        "from = 'busybox'\nstep = [{ name = 'use', run = ':', cache = ['/c'] }]",
    );
    project.tmpl("build").ok();
    let fingerprint = project.tmpl("fingerprint app").ok().stdout;

    project.env.remove("TOKEN");
    project.write("tmpl.toml", "project = 'another'");
    assert_eq!(project.tmpl("fingerprint app").ok().stdout, fingerprint);
    project.tmpl("build app --dry-run").ok().says("fetch").never_says("open");
    assert_eq!(project.tmpl("build app").exits(2).says("TOKEN is not set").steps_run(), [""; 0]);
    project.tmpl("build cached --dry-run").ok().says("use");

    project.write("tmpl.toml", ours);
    project.replace("templates/app.toml", "] }]", "] }, { name = 'more', run = ':' }]");
    project.tmpl("build app --dry-run").ok().says("more").never_says("fetch");
}

#[test]
fn an_old_cache_that_both_kinds_could_write_is_given_to_neither_and_gc_removes_it() {
    let project = Project::with_app("step = [{ run = 'ls /opt/c >/opt/seen', cache = ['/opt/c'] }]");
    project.tmpl("run --image busybox --cache /opt/c -- touch /opt/c/old").ok();
    // Format 1 named a cache by its path and key alone.
    let caches = fs::read_dir(project.home.join("local/caches")).unwrap().next().unwrap().unwrap().path();
    let old = caches.join("bcc1734c08f4");
    fs::rename(fs::read_dir(&caches).unwrap().next().unwrap().unwrap().path(), &old).unwrap();

    project.tmpl("build").ok();
    assert_eq!(project.tmpl("run app --cache /opt/c -- sh -c 'cat /opt/seen; ls /opt/c'").ok().stdout, "");
    // Where no step has such a cache, it can only be the forks' own.
    project.app("");
    assert_eq!(project.tmpl("run app --build --cache /opt/c -- ls /opt/c").ok().stdout, "old\n");
    project.tmpl("gc --max-size 0").ok().says("cache /opt/c");
    assert!(!old.exists());
}

#[test]
fn an_audit_leaves_no_secret_in_a_cache() {
    let (project, _fixture) = super::on("local");
    project.app(&format!("[[step]]\nrun = 'echo \"$TOKEN\" >/opt/c/auth'\n{WITH_SECRET}"));
    project.tmpl("build").ok();
    assert_eq!(project.tmpl("build --audit").ok().says("was emptied").steps_run(), [""; 0]);
    assert_eq!(files_with(&project.home, TOKEN), [] as [PathBuf; 0]);
}
