//! Forks for real work: mounts, variables, caches, ports, terminals and leases.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::{Output, Project, leftovers, signal, wait_for_line, wait_until};

fn built(project: Project) -> Project {
    project.app("fork = { user = 'box', cwd = '/home/box' }");
    project.tmpl("build app").ok();
    project
}

fn both() -> [Project; 2] {
    [Project::new(), Project::new().for_ordinary_user()].map(built)
}

#[test]
fn a_mount_is_read_only_unless_asked_and_what_is_written_is_the_callers() {
    for project in both() {
        let seen = project
            .tmpl("run app --mount .:/work -- sh -c 'pwd; cat images/busybox.toml; touch new'")
            .exits(1);
        assert!(seen.says("Read-only file system").stdout.starts_with("/work\nrootfs"));
        project.tmpl("run app --mount .:/work:rw --mount tmpl.toml:/etc/one -- sh -ec 'mkdir out; cat /etc/one >out/new; touch ~/own'").ok();
        let (folder, file) =
            (fs::metadata(&project.folder).unwrap(), fs::metadata(project.path("out/new")).unwrap());
        assert_eq!((file.uid(), file.gid()), (folder.uid(), folder.gid()));
        assert_eq!(project.read("out/new"), project.read("tmpl.toml"));
        leftovers::assert_none(&project);
    }
}

#[test]
fn a_read_only_fork_can_write_only_to_tmp() {
    for project in both() {
        project.tmpl("run app --read-only -- touch /tmp/x").ok();
        project.tmpl("run app --read-only -- touch /home/box/x").exits(1).says("Read-only file system");
    }
}

#[test]
fn variables_come_by_name_pattern_value_and_file() {
    let mut project = built(Project::new());
    project.write("vars", "\u{feff}# Comment\r\nexport F_ONE = \"a b\"\r\n\r\nF_TWO=$x#y\r\nN_NAME\r\n");
    [("N_NAME", "named"), ("G_A", "1"), ("G_B", "2"), ("X_OTHER", "no")]
        .into_iter()
        .for_each(|(name, value)| project.set_env(name, value));
    let seen =
        project.tmpl("run app --env-file vars -e 'G_*' -e G_B=3 -- sh -c 'env | grep ^._ | sort'").ok();
    assert_eq!(seen.stdout, "F_ONE=a b\nF_TWO=$x#y\nG_A=1\nG_B=3\nN_NAME=named\n");
    project.set_env("HOME", "/of/the/host");
    assert_eq!(project.tmpl("run app -e '*' -- sh -c 'echo $HOME $X_OTHER'").ok().stdout, "/home/box no\n");
    project.write("vars", "A=1\nhalf of a secret\n");
    project.tmpl("run app --env-file vars").exits(2).says("vars:2: ").never_says("secret");
}

#[test]
fn a_cache_lasts_by_its_key_and_starts_from_its_fallback() {
    for project in both() {
        let add = |cache: &str, word: &str| {
            project.tmpl(&format!("run app --cache /home/box/.cache/x{cache} -- sh -ec 'cd .cache/x; echo {word} >>list; xargs <list'")).ok().stdout
        };
        assert_eq!(add(",key=main", "a"), "a\n");
        assert_eq!(add(",key=main", "b"), "a b\n");
        assert_eq!(add(",key=branch,fallback=main", "c"), "a b c\n");
        assert_eq!(add(",key=main", "d"), "a b d\n");
        assert_eq!(add("", "e"), "e\n");
        assert_eq!(add(",key=main,ttl=1ms", "f"), "f\n");
        leftovers::assert_none(&project);
    }
}

#[test]
fn a_port_opens_on_the_hosts_loopback_while_the_fork_has_no_network() {
    let project = Project::with_app(
        "[fork]\nstart = 'echo hello >/opt/page; echo /page >/run/tmpl-port-80; httpd -h /opt'\nready = 'wget -qO- 127.0.0.1/page'",
    );
    project.tmpl("build app").ok();
    let mut run = project.spawn("run app -p 0:80");
    let line = wait_for_line(run.stderr.as_mut().unwrap(), "port 80: http://127.0.0.1:");
    let address = line.strip_prefix("port 80: http://").unwrap().strip_suffix("/page").unwrap();
    // As a browser's do, these connections outlive one another.
    for mut stream in [(); 3].map(|()| TcpStream::connect(address).unwrap()) {
        let mut page = String::new();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        stream.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        assert!(page.ends_with("\r\n\r\nhello\n"), "{page}");
    }
    project
        .tmpl(&format!("run app -p {}", address.rsplit(':').next().unwrap()))
        .exits(2)
        .says("cannot open port");

    signal(&run, Signal::INT);
    Output::from(run.wait_with_output().unwrap()).exits(130);
    leftovers::assert_none(&project);
}

#[test]
fn signals_timeouts_and_missing_programs_end_as_in_a_shell() {
    let project = built(Project::new());
    let mut run =
        project.spawn("run app -- sh -c 'trap \"echo bye; exit 9\" TERM; echo up; sleep 600 & wait'");
    wait_for_line(run.stdout.as_mut().unwrap(), "up");
    signal(&run, Signal::TERM);
    assert_eq!(Output::from(run.wait_with_output().unwrap()).exits(9).stdout, "bye\n");
    project.tmpl("run app --timeout 100ms -- sleep 600").exits(124).says("timed out");
    project.tmpl("run app -- no-such-program").exits(127).says("command not found");
    project.tmpl("run app --runtime runsc -- true").exits(2).says("no runtime `runsc`");
    leftovers::assert_none(&project);
}

#[test]
fn a_terminal_is_real_and_follows_its_window() {
    let project = built(Project::new());
    let socket = project.beside("tmux");
    let tmux = |args: &[&str]| {
        Output::from(Command::new("tmux").arg("-S").arg(&socket).args(args).output().unwrap()).ok().stdout
    };
    let shows = |text: &str| wait_until(text, || tmux(&["capture-pane", "-p"]).contains(text));
    let call = format!(
        "cd '{}'; TMPL_HOME='{}' '{}' run app; echo ended $?; read x",
        project.folder.display(),
        project.home.display(),
        env!("CARGO_BIN_EXE_tmpl")
    );
    tmux(&["new-session", "-d", "-x", "90", "-y", "30", "sh", "-c", &call]);
    shows("~ $");
    tmux(&["send-keys", "stty size; tty", "Enter"]);
    shows("30 90\n/dev/pts/0");
    tmux(&["resize-window", "-x", "100", "-y", "40"]);
    tmux(&[
        "send-keys",
        "until stty size | grep 100; do sleep 0.1; done; sh -c 'echo as$0; exec sleep 600' leep",
        "Enter",
    ]);
    shows("40 100\nasleep");
    tmux(&["send-keys", "C-c"]);
    shows("^C\n~ $");
    tmux(&["send-keys", "exit 5", "Enter"]);
    shows("ended 5");
    tmux(&["send-keys", "Enter"]);
}

#[test]
fn a_forgotten_fork_ends_with_its_lease() {
    let project = Project::new();
    let daemon = format!("sleep 8{}", std::process::id());
    project.app(&format!("fork.start = '{daemon} &'"));
    project.tmpl("build app").ok();
    project.tmpl("fork app --lease 2s").ok();
    wait_until("the fork ends by itself", || leftovers::processes_with(&daemon).is_empty());
    wait_until("it is swept up", || {
        project.tmpl("ps").ok().stdout.is_empty() && leftovers::machines(&project).is_empty()
    });
}

#[test]
fn a_stale_template_is_warned_about_or_built_first() {
    let project = built(Project::new());
    project.app("step = [{ run = 'touch /opt/new' }]");
    project.tmpl("run app -- test -e /opt/new").exits(1).says("`app` is stale");
    project.tmpl("run app --build -- test -e /opt/new").ok().never_says("stale");
    project.app("step = [{ script = 'absent.sh' }]");
    project.tmpl("run app -- test -e /opt/new").ok().says("cannot tell whether `app` is current");
    project.tmpl("run --image busybox -- test -e /opt/new").exits(1);
}
