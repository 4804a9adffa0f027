//! The flags, streams and exit codes of `tmpl trace`. The tracer's own tests are in `crates/trace`.

use serde_json::json;

use crate::support::Project;

/// A folder that is no project, with `main.sh` and some files for it to read.
fn folder_with(script: &str) -> Project {
    let project = Project::empty();
    for path in ["a", "b", "c", "sub/a", "inc/a.h"] {
        project.write(path, "");
    }
    project.write("main.sh", script);
    project
}

#[test]
fn each_flag_reaches_the_tracer() {
    let project = folder_with("cat a \"/opt/kit/$F\" \"$TMPL_SRC/$1\"\n");
    let traced = project.tmpl("trace main.sh --cwd sub --mount /opt/kit --env F=b --strict -- c").ok();
    assert_eq!([traced.stdout, traced.stderr], ["b\nc\nmain.sh\nsub/a\n", ""]);

    project.write("m.c", "#include <a.h>\n");
    assert_eq!(project.tmpl("trace m.c -I inc").ok().stdout, "inc/a.h\nm.c\n");
    project.write("sub/own.sh", "cat a\n");
    assert_eq!(project.tmpl("trace own.sh --root sub").ok().stdout, "a\nown.sh\n");
}

#[test]
fn a_trace_is_shown_as_a_reason_a_tree_or_json() {
    let project = folder_with("cat a\n[ \"$X\" ] && cat b\n");
    project.tmpl("trace main.sh --why b").ok().says("main.sh:2 (`").says("reads b");
    project.tmpl("trace main.sh --tree").ok().says("└").says("main.sh");
    assert_eq!(project.tmpl("trace main.sh --json").ok().json()["inputs"], json!(["a", "main.sh"]));
    project.tmpl("trace main.sh --tree --why a").exits(2);
}

#[test]
fn warnings_and_notes_go_to_stderr_and_strict_refuses() {
    let project = folder_with("cat \"$TMPL_SRC/inc/a.h\" sub/*\n. \"$U/a\"\n");
    project.write(".gitignore", "ignored\n");
    project.write("sub/ignored", "");
    assert!(project.program("git").args(["init", "-q"]).status().unwrap().success());
    let traced = project.tmpl("trace main.sh --env U").ok();
    assert!(traced.stderr.contains("warning: main.sh:2"), "{traced}");
    assert!(traced.stderr.contains("left out, since git ignores it: sub/ignored"), "{traced}");
    assert_eq!(project.tmpl("trace main.sh --env U --strict").exits(2).says("`$U` is not known").stdout, "");
}

#[test]
fn a_bad_call_is_refused() {
    let project = folder_with("");
    for (words, refusal) in [
        ("a --root none", "is not a folder"),
        ("mein.sh", "did you mean `main.sh`?"),
        ("a --env =x", "has no name"),
    ] {
        assert_eq!(project.tmpl(&format!("trace {words}")).exits(2).says(refusal).stdout, "");
    }
}
