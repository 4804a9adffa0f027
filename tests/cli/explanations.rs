//! Asking why a file is an input, and the nets that catch what the tracer cannot see.

use insta::assert_snapshot;

use crate::support::Project;

fn site() -> Project {
    let project = Project::with_app(
        r#"env = { GUI = "x11" }
        [[step]]
        name = "setup"
        script = "s/setup.sh"
        exclude = ["s/repos/*-old.repo"]
        [[step]]
        name = "motd"
        copy = { from = "motd/main.j2", to = "/etc/motd", render = true }
        [[check]]
        name = "works"
        run = '. "$TMPL_SRC/s/lib.sh"'
        "#,
    );
    project.write(
        "s/setup.sh",
        r#"#!/bin/sh
        . "${0%/*}/lib.sh"
        case $GUI in
        x11) put x11.conf ;;
        wayland) put wayland.conf ;;
        esac
        cp "$TMPL_SRC/s/repos/el$(cat /etc/major).repo" /etc/
        "#,
    );
    project.write("s/lib.sh", "put() {\n    cp \"$TMPL_SRC/s/$1\" /etc/\n}\n");
    project.write(
        "motd/main.j2",
        "Welcome\n{% include 'foot \"1\".txt' %}\n{% if false %}{% include 'no' %}{% endif %}",
    );
    project.write(".gitignore", "*-mine.repo\n");
    for path in ["s/x11.conf", "s/wayland.conf", "motd/foot \"1\".txt", "motd/no", "README"] {
        project.write(path, "");
    }
    for name in ["el9", "el-old", "el-mine"] {
        project.write(&format!("s/repos/{name}.repo"), "");
    }
    project
}

#[test]
fn why_gives_the_chain_to_an_input() {
    let project = site();
    let why = |path: &str| project.tmpl(&format!("why app {path}")).ok().stdout;
    assert_snapshot!(why("s/x11.conf"), @r"
    s/x11.conf is an input of step `setup` of app:
      templates/app.toml:5  runs s/setup.sh
      s/setup.sh:4          calls put
      s/lib.sh:2            copies s/x11.conf
    ");
    assert_snapshot!(why("s/repos/el9.repo"), @r"
    s/repos/el9.repo is an input of step `setup` of app:
      templates/app.toml:5  runs s/setup.sh
      s/setup.sh:7          copies s/repos/el9.repo
      widened to `s/repos/el*.repo` by s/setup.sh:7: part of its name is not known, and is taken to hold no slash
    ");
    assert!(why("s/lib.sh").contains("of step `setup`") && why("s/lib.sh").contains("of check `works`"));
    assert!(why("motd").starts_with("motd holds 2 inputs"));
    project.tmpl("-C s why app x11.conf").ok().says("s/x11.conf is an input");
    let answer = project.tmpl("why app s/x11.conf --json").ok().json();
    assert_eq!(answer["input"], true);
    assert_eq!(
        answer["reasons"][0]["chain"][2]["place"],
        serde_json::json!({ "file": "s/lib.sh", "line": 2 })
    );
}

#[test]
fn why_says_what_keeps_a_file_out() {
    let project = site();
    let why = |path: &str| project.tmpl(&format!("why app {path}"));
    assert_snapshot!(why("s/wayland.conf").ok().stdout, @r"
    s/wayland.conf is not an input:
      in step `setup` of app, s/setup.sh:3 (`case $GUI in`) rules out the branch that would read it:
        templates/app.toml:5  runs s/setup.sh
        s/setup.sh:5          calls put
        s/lib.sh:2            copies s/wayland.conf
    ");
    why("s/repos/el-old.repo").ok().says("the `exclude` at templates/app.toml:5 drops it");
    why("s/repos/el-mine.repo").ok().says("git ignores it");
    why("README").ok().says("nothing that runs names it");
    why("s/X11.conf").ok().says("it does not exist").says("`s/x11.conf` differs only in letter case");
    why("../elsewhere").exits(2).says("is not inside");
    assert_eq!(why("s/wayland.conf --json").ok().json()["reasons"][0]["kind"], "ruled-out");
}

#[test]
fn the_inputs_are_drawn() {
    let project = site();
    assert_snapshot!(project.tmpl("inputs app --tree").ok().stdout, @r#"
    step `setup` of app
    └── s/setup.sh  (templates/app.toml:5)
        ├── s/lib.sh  (s/setup.sh:2)
        ├── s/x11.conf  (s/setup.sh:4)
        └── s/repos/el9.repo  (s/setup.sh:7, widened to `s/repos/el*.repo` by s/setup.sh:7)
    step `motd` of app
    └── motd/main.j2  (templates/app.toml:9)
        └── motd/foot "1".txt  (motd/main.j2:2)
    check `works` of app
    └── s/lib.sh  (templates/app.toml:12)
    "#);
    assert_snapshot!(project.tmpl("inputs app --format mermaid").ok().stdout, @r#"
    flowchart LR
      f0["motd/foot #34;1#34;.txt"]
      f1["motd/main.j2"]
      f2["s/lib.sh"]
      f3["s/repos/el9.repo"]
      f4["s/setup.sh"]
      f5["s/x11.conf"]
      s0(["step setup of app"])
      s0 -->|"line 5"| f4
      f4 -->|"line 2"| f2
      f4 -->|"line 4"| f5
      f4 -.->|"widened by s/setup.sh:7"| f3
      s1(["step motd of app"])
      s1 -->|"line 9"| f1
      f1 -->|"line 2"| f0
      s2(["check works of app"])
      s2 -->|"line 12"| f2
    "#);
}

#[test]
fn inline_code_is_traced_with_its_arguments() {
    let project = site();
    project.app("[[step]]\nrun = 'cat \"$TMPL_SRC/s/${1:-wayland}.conf\"'\nargs = ['x11']");
    assert_eq!(project.tmpl("inputs app").ok().stdout, "s/x11.conf\n");
}

#[test]
fn a_list_keeps_its_target_and_ignores_contents() {
    let project = site();
    project.tmpl("inputs --write --arch arm64").ok().says("wrote fingerprints/app.txt");
    let list = project.read("fingerprints/app.txt");
    assert!(list.starts_with("# target: local/arm64\nmotd/"), "{list}");
    project.write("s/x11.conf", "edited");
    project.write("fingerprints/app.txt", list.replace('\n', "\r\n"));
    project.tmpl("inputs --check").ok();

    project.replace("templates/app.toml", "x11", "wayland");
    project.tmpl("inputs --check").exits(1).says("+ s/wayland.conf").says("- s/x11.conf").says("--write");
    project.tmpl("inputs --write").ok();
    assert!(project.read("fingerprints/app.txt").starts_with("# target: local/arm64\n"));
    project.tmpl("inputs --check").ok();
}

/// Prints the path of `data/hidden.txt` in a way that no tracer could follow.
const DISGUISED: &str = "$(echo txt.neddih/atad/crs/lpmt/ | rev)";

#[test]
fn a_failed_step_names_the_file_that_it_was_not_given() {
    let project = Project::with_app("[[step]]\nscript = 'setup.sh'");
    project.write("data/hidden.txt", "");
    project.write("setup.sh", format!("#!/bin/sh\ncat \"{DISGUISED}\"\n"));
    let unshipped = "`data/hidden.txt` is in the project, but was not shipped to this step; ";
    let hinted = |remedy: &str| project.tmpl("build app").exits(1).says(&format!("{unshipped}{remedy}"));
    // The watch would supply any other file.
    project.write(".gitignore", "hidden.txt\n");
    hinted("add `# tmpl: input data/hidden.txt` to the script");

    project.replace("setup.sh", "cat", "# tmpl: input data/hidden.txt\ncat");
    project.tmpl("build app").ok();

    project.app("[[step]]\nscript = 'setup.sh'\nexclude = ['data']");
    hinted("narrow the step's `exclude`");
    project.app("[[step]]\nscript = 'setup.sh'\ntrace = false");
    hinted("add it to the step's `inputs`");
    project
        .app("[[step]]\ncwd = '.'\nrun = 'cat $(echo atad | rev)/$(echo txt.neddih | rev)'\ntrace = false");
    hinted("add it");
    project.app("[[step]]\nrun = 'cat /etc/hidden.txt'");
    project.tmpl("build app").exits(1).never_says("not shipped");
}

#[test]
fn an_audit_reports_both_differences() {
    let project = Project::with_app("[[step]]\nscript = 'setup.sh'");
    project.write("data/hidden.txt", "");
    project.write("data/rare.txt", "");
    let rare = "if [ -e /rare ]; then cat $TMPL_SRC/data/rare.txt; fi";
    project.write("setup.sh", format!("#!/bin/sh\ncat \"{DISGUISED}\" || true\n{rare}\n"));
    project.tmpl("build app").ok();
    let published = project.status("app")["build"].clone();
    std::fs::remove_file(project.path("templates/app.lock")).unwrap();

    let audit = project.tmpl("build app --audit").exits(1).says("step `setup.sh` opens data/hidden.txt");
    audit.says("data/rare.txt is an input, but was not opened");
    assert_eq!(project.status("app")["build"], published);

    project.replace("setup.sh", "cat", "# tmpl: input data/*.txt\ncat");
    project.tmpl("build app --audit").ok().never_says("which is not an input");

    project.app(&format!("[[check]]\nname = 'peeks'\nrun = 'cat \"{DISGUISED}\" || true'"));
    project.tmpl("build app --audit").exits(1).says("check `peeks` opens data/hidden.txt");
}
