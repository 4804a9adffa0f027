//! A file that a command writes for the user is left as `>` would leave it.

use crate::support::{Output, Project};

const WRITERS: [&str; 5] = [
    "tmpl export app -o",
    "tmpl export app --format sbom -o",
    "tmpl show app --html",
    "tmpl check app --junit",
    "tmpl cp $FORK:/etc/passwd",
];

fn sh(project: &Project, script: &str) -> String {
    Output::from(project.program("sh").args(["-ec", script]).output().unwrap()).ok().stdout
}

fn with_fork(mut project: Project, story: impl FnOnce(&Project)) {
    project.tmpl("build").ok();
    let fork = project.tmpl("fork app --lease 5m").ok().stdout;
    project.set_env("FORK", fork.trim());
    story(&project);
    project.tmpl(&format!("rm {fork}")).ok();
}

#[test]
fn a_file_keeps_its_mode_owner_and_links_and_a_new_one_obeys_the_umask() {
    with_fork(Project::with_app(""), |project| {
        for writer in WRITERS {
            // Like `cp`, and unlike `>`, a copy is not written through a link that leads nowhere.
            let lead = if writer.contains(" cp ") { "touch later;" } else { "" };
            let script = format!(
                "rm -rf out; mkdir out; cd out; write() {{ {writer} $1 >/dev/null; }}
                touch private target twice; chmod 600 private target; ln twice also; ln -s target link
                ln -s later dangling; [ $(id -u) != 0 ] || chown 1234:5678 private; owner=$(stat -c %u:%g private)
                umask 022; write private; write link; write twice; umask 027; write new; {lead} write dangling
                test $(stat -c %u:%g private) = $owner; cmp twice also
                mkfifo fifo; cat fifo >piped & write fifo; wait $!
                echo before >open; {{ {writer} /dev/fd/3 >/dev/null; test /dev/fd/3 -ef open; }} 3>>open; rm open
                find . -type f -size +0 ! -name also ! -name twice -printf '%m %f\\n' -o ! -type f -printf '%y %f\\n' | sort | xargs"
            );
            let expected =
                "600 private 600 target 640 later 640 new 640 piped d . l dangling l link p fifo\n";
            assert_eq!(sh(project, &script), expected, "{writer}");
        }
    });
}

#[test]
fn a_folder_that_is_copied_out_leaves_the_modes_of_what_was_there() {
    let project =
        Project::with_app("step = [{ run = 'mkdir -p /opt/a /opt/b; echo new | tee /opt/a/key /opt/b/c' }]");
    with_fork(project, |project| {
        let script = "umask 077; mkdir -p out/a; echo old >out/a/key; umask 027; tmpl cp $FORK:/opt/. out
            cd out; cat a/key; stat -c %a . a a/key b b/c";
        assert_eq!(sh(project, script), "new\n700\n700\n600\n750\n640\n");
    });
}

#[test]
fn a_list_of_inputs_keeps_its_mode_and_its_link() {
    let project = Project::with_app("step = [{ run = 'cat $TMPL_SRC/a' }]");
    project.write("a", "");
    let script = "mkdir fingerprints; touch list; chmod 600 list; ln -s ../list fingerprints/app.txt
        tmpl inputs app --write >/dev/null; grep -x a list; stat -c %a list";
    assert_eq!(sh(&project, script), "a\n600\n");
}
