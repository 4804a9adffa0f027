//! Dockerfiles as bases: what is hashed of them, and what BuildKit makes of them.

mod meaning;
pub mod pins;

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::rc::Rc;

use rustix::process::Signal;

use crate::support::busybox::{ROOTFS, layer};
use crate::support::docker::{Daemon, Tenant};
use crate::support::registry::Registry;
use crate::support::{ARCH, Output, Project, signal, wait_for_line};

fn with_dockerfile(text: &str) -> Project {
    let project = Project::with_app("");
    project.write("images/busybox.toml", "dockerfile = 'kit/Dockerfile'\n");
    project.write("kit/Dockerfile", text);
    project
}

/// A Dockerfile that is `rest` on an image of the daemon's.
fn on_the_daemons(rest: &str) -> (Project, Tenant) {
    on_an_image_of(&Daemon::of_machine(), rest)
}

fn on_an_image_of(daemon: &Rc<Daemon>, rest: &str) -> (Project, Tenant) {
    let mut project = with_dockerfile("");
    let (docker, name) = (daemon.host(&mut project), format!("127.0.0.1:1/{}", project.name()));
    docker.import(&project, &ROOTFS, &name);
    project.write("kit/Dockerfile", format!("FROM {name}\n{rest}"));
    (project, docker)
}

#[test]
fn only_the_files_that_are_named_are_inputs() {
    let project = with_dockerfile(
        "ARG PART=a\r
        FROM scratch AS unused\nCOPY unused /
        FROM scratch AS tools\nCOPY [\"two words\", \"/\"]
        FROM scratch\nARG PART\nENV SRC=src
        COPY --chown=1 $SRC/ conf/${PART}*.ini \\\n  # not this\n  link /opt/
        COPY --from=tools unused /
        ADD http://localhost/unused /
        RUN --mount=type=cache,target=/unused --mount=source=bound,target=/x <<END\nCOPY unused /\nEND",
    );
    let named = ["bound/f", "conf/a1.ini", "real", "src/deep/keep.log", "src/main.c", "two words"];
    for file in named.iter().chain(&["unused", "conf/b1.ini", "src/deep/x.log", "src/tmp/y", "src/.git/HEAD"])
    {
        project.write(&format!("kit/{file}"), "");
    }
    symlink("real", project.path("kit/link")).unwrap();
    project.write("kit/.dockerignore", "# logs\r\n**/*.log\r\n/src/tmp/\r\n!src/*/keep.log\r\n");
    project.write(".gitignore", "*.c");
    let mut expected: Vec<_> =
        named.iter().chain(&["Dockerfile", "link"]).map(|it| format!("kit/{it}\n")).collect();
    expected.sort();
    assert_eq!(project.tmpl("inputs app").ok().stdout, expected.concat());

    project.tmpl("lock").ok();
    let mut last = project.tmpl("fingerprint app").ok().stdout;
    for (file, text, matters) in [
        ("kit/unused", "x", false),
        ("kit/src/new.log", "", false),
        ("kit/conf/a2.ini", "", true),
        ("kit/real", "x", true),
        ("images/busybox.toml", "dockerfile = 'kit/Dockerfile'\nargs.PART = 'b'", true),
    ] {
        project.write(file, text);
        let now = project.tmpl("fingerprint app").ok().stdout;
        assert_eq!(std::mem::replace(&mut last, now) != last, matters, "{file}");
    }
    project.tmpl("inputs app").ok().says("conf/b1.ini").never_says("a1.ini");
}

#[test]
fn parents_are_searched_at_any_depth() {
    let project = with_dockerfile("");
    let files =
        ["a.go", "src/a.go", "src/x/b.go", "src/x/y/c.go", "src/x/y/c.txt", "src/x/z.go/d", "src/no/e.go"];
    files.iter().for_each(|file| project.write(&format!("kit/{file}"), ""));
    symlink("nowhere", project.path("kit/src/x/link.go")).unwrap();
    project.write("kit/.dockerignore", "src/no");
    for (words, expected) in [
        ("--parents src/**/*.go", "src/a.go src/x/b.go src/x/link.go src/x/y/c.go src/x/z.go/d"),
        ("--parents=true ./**/a.go", "a.go src/a.go"),
        ("--parents src/./**/y/*.txt", "src/x/y/c.txt"),
        ("--parents **/./**/c.*", "src/x/y/c.go src/x/y/c.txt"),
        ("--parents src/x/link.go", "src/x/link.go"),
        ("--parents=false src/**/b.go src/**/c.go", "src/x/b.go"),
    ] {
        project.write("kit/Dockerfile", format!("FROM scratch\nCOPY {words} /"));
        let found = project.tmpl("inputs app").ok().stdout.replace("kit/", "").replace('\n', " ");
        assert_eq!(found, format!("Dockerfile {expected} "), "{words}");
    }
}

#[test]
fn the_builder_gets_the_escape_character_but_no_front_end_to_pull() {
    let (project, _docker) = on_the_daemons("");
    let from = project.read("kit/Dockerfile");
    let rest = "COPY a`$b `\n /c\\d";
    let directives = "# syntax=mirror.invalid/docker/dockerfile:1\n# escape=`\n";
    project.write("kit/Dockerfile", [directives, &from, rest].concat());
    project.write("kit/a$b", "copied\n");
    project.tmpl("build").ok();
    assert_eq!(project.in_fork("cat '/c\\d'"), "copied\n");
}

/// From 0.22 on, BuildKit takes it for the start of a here-document.
#[test]
fn a_shift_is_left_for_the_builder_to_judge() {
    let (project, _docker) = on_the_daemons("");
    project.write("kit/Dockerfile", project.read("kit/Dockerfile") + "RUN echo $((1 << 2)) >/shifted");
    let built = project.tmpl("build");
    if built.code() == Some(1) {
        let refused = built.exits(1);
        assert!(refused.stderr.contains("the Dockerfile failed: unterminated heredoc"), "{refused}");
    } else {
        built.ok();
        assert_eq!(project.in_fork("cat /shifted"), "4\n");
    }
}

/// Many small trees in one context, each with a few rules of its own, and some rules for all.
fn seeded_context(project: &Project, seed: u64) {
    const FOLDERS: [&str; 5] = ["", "app/", "app/src/", "app/src/deep/", "lib/"];
    const NAMES: [&str; 5] = [".env", "a.log", "b.c", "ab", "{a,b}"];
    const PATTERNS: [&str; 26] = [
        "app",
        "app/",
        "./app/src",
        "app/*",
        "app/**",
        "*",
        "**",
        "*/*",
        "**/.env",
        "**/*.log",
        "**/src",
        "**/deep/**",
        "app/**/b.c",
        "*/src/../.env",
        "a**",
        "**b",
        "app/**.log",
        "l?b",
        "[a-k]*",
        "[^a]*",
        "[!a]b",
        "*.{log,c}",
        "**/{a,b}",
        "a\\.log",
        "app/src/deep/ab",
        "lib//b.c",
    ];
    let (mut random, mut rules) = (fastrand::Rng::with_seed(seed), Vec::new());
    for case in 0..60 {
        for folder in FOLDERS {
            NAMES.iter().for_each(|name| project.write(&format!("kit/t{case}/{folder}{name}"), ""));
            // Docker's older builder looks into an ignored folder only if an exception spells its name.
            rules.push(format!("!t{case}/{folder}none"));
        }
        for _ in 0..random.usize(2..6) {
            let start = random.choice(["", "", "/", "!", "! /"]).unwrap();
            rules.push(format!("{start}t{case}/{} ", random.choice(PATTERNS).unwrap()));
        }
    }
    for rule in random.choose_multiple(["**/.env", "**.log", "!**/b.c", "**/lib", "!**ab", "**/src/*"], 2) {
        rules.insert(random.usize(..rules.len()), rule.into());
    }
    project.write("kit/.dockerignore", rules.join("\n"));
}

#[test]
fn the_context_is_the_one_that_docker_sends() {
    for seed in 0..3 {
        let mut project = with_dockerfile("FROM scratch\nCOPY . /kit\n");
        seeded_context(&project, seed);
        let (docker, name) =
            (Daemon::of_machine().host(&mut project), format!("127.0.0.1:1/{}", project.name()));
        let [context, tar] =
            [project.path("kit"), project.beside("sent.tar")].map(|it| it.display().to_string());
        docker.docker(&format!("build --quiet --tag {name} {context}")).ok();
        let container = docker.lines(&format!("create {name} none")).remove(0);
        let exported = docker.docker(&format!("export --output {tar} {container}"));
        docker.docker(&format!("rm {container}")).ok();
        docker.docker(&format!("rmi {name}")).ok();
        exported.ok();

        let listed = Output::from(project.program("tar").args(["-tf", &tar]).output().unwrap()).ok().stdout;
        let files = |text: &str| -> BTreeSet<String> {
            text.lines()
                .filter(|it| it.starts_with("kit/t") && !it.ends_with('/'))
                .map(String::from)
                .collect()
        };
        let (theirs, ours) = (files(&listed), files(&project.tmpl("inputs app").ok().stdout));
        assert!((300..1300).contains(&theirs.len()), "{} of 1,500 files were sent", theirs.len());
        assert_eq!(Vec::from_iter(ours.symmetric_difference(&theirs)), Vec::<&String>::new(), "seed {seed}");
    }
}

#[test]
fn an_exception_brings_back_nothing_that_docker_withholds() {
    let project = with_dockerfile("FROM scratch\nCOPY app /app\n");
    project.write("kit/.dockerignore", "**/.env\n!app\n");
    project.write("kit/app/.env", "");
    project.write("kit/app/main", "");
    assert_eq!(project.tmpl("inputs app").ok().stdout, "kit/Dockerfile\nkit/app/main\n");

    project.write("kit/.dockerignore", "app/*\n!**/main\napp/secrets\n");
    project.write("kit/app/secrets/main", "");
    assert_eq!(project.tmpl("inputs app").ok().stdout, "kit/Dockerfile\nkit/app/main\n");
}

#[test]
fn a_context_keeps_private_files_private_and_has_no_folder_that_a_clone_lacks() {
    let (project, _docker) = on_the_daemons("COPY app /app");
    project.write("kit/.dockerignore", "**/*.pyc");
    project.write("kit/app/tracked", "");
    project.commit();
    for file in ["key", "cache/x.pyc"] {
        project.write(&format!("kit/app/{file}"), "");
    }
    ["kit/app/key", "kit/app/tracked"].iter().for_each(|file| project.chmod(file, 0o600));
    project.tmpl("build app").ok();
    assert_eq!(project.in_fork("stat -c '%n %a' /app/*"), "/app/key 600\n/app/tracked 644\n");
}

#[test]
fn a_mistake_is_told_with_its_line() {
    for (text, message) in [
        ("RUN true", "Dockerfile:1: a Dockerfile begins with FROM"),
        ("FROM scratch\n\nCOPY absent /", "Dockerfile:3: "),
        ("FROM scratch\nCOPY hidden /", "Dockerfile:2: `.dockerignore` leaves out `kit/hidden`"),
        ("FROM scratch\nCOPY out /", "leads out of the context"),
        ("FROM scratch\nCOPY one", "needs a source and a destination"),
        ("FROM scratch AS a\nCOPY --from=a x /", "needs itself"),
        ("FROM scratch\nRUN <<END", "no line ends `<<END`"),
        ("FROM --platform=linux/s390x scratch", "this stage is for linux/s390x"),
        ("FROM $UNSET", "not an image's name"),
        ("FROM scratch\nRUN cat << END\nEND ", "`END` alone, with no spaces"),
        ("FROM scratch\rCOPY . /\r", "its lines end in CR alone"),
        ("FROM scratch a", "at most `AS NAME`"),
        ("FROM scratch\nRUN a \\\\\n b", "Dockerfile:3: `b` is not an instruction"),
        ("FROM scratch\nONBUILD FROM a", "Dockerfile:2: ONBUILD needs an instruction other than"),
        ("FROM scratch AS a\nONBUILD COPY absent /\nFROM a", "Dockerfile:2: "),
        (
            "FROM scratch AS a\nFROM a\nCOPY --from=a x /\nFROM scratch AS a\nCOPY --from=1 x /",
            "defined, on line 4",
        ),
        ("ARG A=a\nFROM scratch\nCOPY --from=$A x /", "add a stage `FROM $A AS NAME`"),
        ("FROM scratch\nENV A=${B:%x}", "Docker has no `${B:%…}`"),
        ("FROM scratch\nENV A ${B:?say which}", "B needs a value: say which"),
        (
            &format!("FROM scratch\nENV A=a{}", "\nENV A=$A$A".repeat(60)),
            "Dockerfile:20: a value passes the limit",
        ),
        (&format!("FROM scratch\nENV A={}", "${A:-".repeat(9000)), "passes the limit of 64"),
        (
            "#!/bin/builder\n# syntax=example/other\nFROM scratch",
            "Dockerfile:2: tmpl cannot tell which files",
        ),
        ("# escape=x\nFROM scratch", "a backslash or a backtick"),
    ] {
        let project = with_dockerfile(text);
        project.write("kit/hidden", "");
        project.write("kit/.dockerignore", "hidden");
        symlink("../tmpl.toml", project.path("kit/out")).unwrap();
        project.tmpl("inputs").exits(2).says(message);
    }
}

pub fn stages_are_built_on_pinned_images(daemon: &Rc<Daemon>) {
    let registry = Registry::start();
    let publish = |version| {
        let top = layer(&[&format!("opt/version={version}\n")]);
        registry.put_image("base", "1", ARCH, &["FROM_BASE=base"], &[&ROOTFS, &top])
    };
    publish("one");
    registry.put_image("extra", "1", ARCH, &[], &[&layer(&["extra=extra\n"])]);
    let mut project = with_dockerfile(&format!(
        "ARG HOST={}
        FROM 127.0.0.1:1/never-needed
        FROM $HOST/base:1 AS maker
        RUN --mount=source=data/bound,target=/bound cat /bound >/made
        FROM $HOST/base:1 AS wanted
        ARG WORD
        ENV SAID=\"$WORD $FROM_BASE\"
        COPY --from=1 /made /opt/
        COPY data /opt/data
        VOLUME /opt
        USER box
        FROM scratch",
        registry.host
    ));
    project.write(
        "images/busybox.toml",
        "dockerfile = 'kit/Dockerfile'\ntarget = 'wanted'\nargs.WORD = \"it's $x\"",
    );
    project.app("step = [{ run = 'echo $SAID >/opt/said' }]");
    for file in ["bound", "secret"] {
        project.write(&format!("kit/data/{file}"), format!("{file}\n"));
    }
    project.write("kit/.dockerignore", "*/secret");
    let docker = daemon.host(&mut project);
    project.tmpl("lock").ok();
    publish("two");
    project.tmpl("build --locked").ok();
    assert_eq!(
        project.in_fork("cd /opt; cat version made said; ls data"),
        "one\nbound\nit's $x base\nbound\n"
    );
    project.tmpl("show app").ok().says("whatever the Dockerfile of image `busybox` fetched");
    project.write("kit/data/bound", "other\n");
    assert_eq!(project.tmpl("why app").ok().stdout, "changed: kit/data/bound\n");

    // Another image moves no pin that was there. Any backend can build on the result.
    project.replace(
        "kit/Dockerfile",
        "USER box",
        &format!("COPY --from={}/extra:1 extra /opt/", registry.host),
    );
    project.tmpl("build --locked").exits(2).says("no lock that fits");
    let seen = project.tmpl("run app --build --backend local -- cat /opt/version /opt/extra");
    assert_eq!(seen.ok().stdout, "one\nextra\n");
    assert_eq!(docker.leftovers(), [""; 0]);
}

#[test]
fn stages_stand_on_pinned_images_and_get_only_their_files() {
    stages_are_built_on_pinned_images(&Daemon::of_machine());
}

#[test]
fn an_inline_dockerfile_that_copies_everything_stays_current() {
    let (mut project, _docker) = on_the_daemons("COPY . /opt/all");
    project.set_env("TMPL_BACKEND", "local");
    project.write(
        "images/busybox.toml",
        format!("dockerfile_inline = '''\n{}'''", project.read("kit/Dockerfile")),
    );
    project.write(".dockerignore", "*\n!images\nimages/*.tar");
    project.tmpl("build").ok();
    project.tmpl("status --check").ok();
    assert_eq!(project.in_fork("find /opt/all -type f"), "/opt/all/images/busybox.toml\n");
}

#[test]
fn a_dockerfile_that_fails_or_is_interrupted_leaves_nothing() {
    let (project, docker) = on_the_daemons("RUN echo \"last\" words; exit 3");
    project.tmpl("build").exits(1).says("the Dockerfile failed").says("last words");
    assert_eq!(docker.leftovers(), [""; 0]);

    project.replace("kit/Dockerfile", "exit 3", "sleep 600");
    let mut build = project.spawn("build --verbose");
    wait_for_line(build.stderr.as_mut().unwrap(), "last words");
    signal(&build, Signal::INT);
    Output::from(build.wait_with_output().unwrap()).exits(130);
    assert_eq!(docker.leftovers(), [""; 0]);
    assert_eq!(docker.images(), [format!("127.0.0.1:1/{}:latest", project.name())]);
}
