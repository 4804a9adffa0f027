//! A tree that git calls clean has a fresh clone's fingerprint, and `--since` sees whatever moves that.

use super::{COPY, fingerprint, project, sh};
use crate::support::Project;

fn committed() -> Project {
    let project = project(COPY);
    project.write("app/a.txt", "one\n$Id$\n");
    project.write("app/dos.txt", "one\r\ntwo\n");
    project.write("app/large.txt", "line\n".repeat(300_000));
    project.write("app/deep/tool", "#!/bin/sh\n");
    project.write("app/binary", "\0\r\n");
    project.write(".gitignore", "*.pyc\n");
    sh(&project, "chmod +x app/deep/tool; ln -s a.txt app/link; git init -q; commit");
    project
}

/// Makes git take the files' present times for settled, as it does a second after a checkout.
const SETTLE: &str = "find app -exec touch -h -d 2001-01-01 {} +; git update-index -q --refresh";
const AGAIN: &str = "rm -r app; git checkout -q app";

#[test]
fn a_clean_tree_has_a_fresh_clones_fingerprint() {
    for state in [
        "mkdir -p app/empty/too app/cache; touch app/cache/x.pyc".into(),
        "git config core.fileMode false; chmod +x app/a.txt; chmod -x app/deep/tool".into(),
        format!("git config core.symlinks false; {AGAIN}"),
        format!("git config core.autocrlf true; {AGAIN}"),
        format!("echo '* text=auto' >.gitattributes; commit; git config core.eol crlf; {AGAIN}"),
        format!("{SETTLE}; echo '[al]*.txt eol=crlf' >.gitattributes; commit"),
        format!("{SETTLE}; echo '* ident' >app/.gitattributes; commit"),
        format!("echo 'a.txt eol=crlf' >.gitattributes; commit; {AGAIN}; {SETTLE}; rm .gitattributes; commit"),
        "git update-index --assume-unchanged app/a.txt app/large.txt; echo mine | tee app/a.txt >>app/large.txt".into(),
        "git update-index --skip-worktree app/a.txt; echo mine >app/a.txt; chmod +x app/a.txt".into(),
        "git config filter.strip.clean 'sed /mine/d'; echo 'a.txt filter=strip' >.git/info/attributes
         echo mine >>app/a.txt; git add app".into(),
        "git config --global filter.up.smudge 'tr a-z A-Z'; git config --global filter.up.clean 'tr A-Z a-z'
         echo one >app/low; echo 'low filter=up' >.gitattributes; commit".into(),
        format!("git config core.autocrlf true; git update-index --split-index; umask 077; {AGAIN}"),
    ] {
        let project = committed();
        let before = sh(&project, &format!("{state}\ngit status --porcelain; find .git -type f | sort"));
        assert!(before.starts_with(".git/"), "{state} is not clean:\n{before}");
        sh(&project, "git clone -q . ../fresh; cp -r ../fresh ../plain; rm -rf ../plain/.git; mkdir ../home");
        let fresh = fingerprint(&project, "../fresh");
        assert_eq!(fresh, fingerprint(&project, "../plain"), "a clone's own bytes count: {state}");
        assert_eq!(fingerprint(&project, "."), fresh, "{state}");
        for _ in 0..2 {
            assert_eq!(project.status("app")["fingerprint"], *fresh, "{state}");
        }
        assert_eq!(sh(&project, "find .git -type f | sort"), before, "the repository is only read");
    }
}

#[test]
fn an_edit_counts_as_it_will_once_it_is_committed() {
    let project = committed();
    sh(
        &project,
        &format!(
            "git config core.autocrlf true; {AGAIN}; printf 'two\\r\\n' | tee -a app/a.txt >>app/dos.txt"
        ),
    );
    project.tmpl("build app").ok();
    assert_eq!(project.in_fork("cd /opt/app; cat a.txt dos.txt"), "one\n$Id$\ntwo\none\r\ntwo\ntwo\r\n");
    sh(&project, "commit; git clone -q . ../fresh");
    project.tmpl("-C ../fresh build app").ok().says("nothing to do");
}

#[test]
fn an_edit_that_git_overlooks_is_not_built_in() {
    let project = committed();
    sh(&project, "git update-index --skip-worktree app/a.txt; echo password >app/a.txt");
    project.tmpl("build app").ok().says("`app/a.txt` is taken as git has it").says("--no-skip-worktree");
    assert_eq!(project.in_fork("cat /opt/app/a.txt"), "one\n$Id$\n");
}

#[test]
fn since_agrees_with_the_fingerprints_of_two_clones() {
    let project = committed();
    sh(
        &project,
        "git init -q ../lib; cd ../lib; echo 1 >file; commit; cd -; git submodule -q add $PWD/../lib app/lib; commit",
    );
    let clone = "rm -rf ../fresh; git clone -q --recurse-submodules . ../fresh";
    sh(&project, clone);
    let mut last = fingerprint(&project, "../fresh");
    for (change, moves) in [
        ("echo 'a.txt eol=crlf' >.gitattributes", true),
        ("echo '*.md eol=crlf' >>.gitattributes", false),
        ("echo 'a.txt ident' >.gitattributes", true),
        ("git rm -q .gitattributes", true),
        ("echo '* -text' >.gitattributes", false),
        ("echo '*.txt' >>.gitignore", false),
        ("git config -f .gitmodules submodule.app/lib.ignore all", false),
        ("(cd ../lib; commit); git -C app/lib pull -q; git add -f app/lib", false),
        ("(cd ../lib; echo 2 >file; commit); git -C app/lib pull -q; git add -f app/lib", true),
        ("git config core.autocrlf true; git rm -q .gitattributes", false),
        ("git update-index --chmod +x app/a.txt; git config core.fileMode false", true),
    ] {
        sh(&project, &format!("{SETTLE}; {change}; git add --all . ':!app'; git commit -qm change; {clone}"));
        let now = fingerprint(&project, "../fresh");
        assert_eq!(std::mem::replace(&mut last, now) != last, moves, "{change}");
        for folder in [".", "../fresh"] {
            let since = project.tmpl(&format!("-C {folder} status --since HEAD~ --check")).with_any_code();
            assert_eq!(since.code, Some(moves.into()), "{change} in {folder}: {since}");
            since.never_says("cannot be compared");
        }
    }
}
