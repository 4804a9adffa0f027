//! The `desktop` and `browser` templates, built for real, and how the shipped templates keep apart.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::time::Duration;

use crate::support::Project;
use crate::support::shipped::SHIPPED;

fn inputs(project: &Project, name: &str) -> Vec<String> {
    project.tmpl(&format!("inputs {name}")).ok().stdout.lines().map(String::from).collect()
}

fn choose_wayland(project: &Project) {
    project.replace("templates/desktop.toml", "DESKTOP = \"x11\"", "DESKTOP = \"wayland\"");
}

#[test]
fn a_templates_scripts_are_its_own_inputs_and_no_other_templates() {
    let project = Project::shipped();
    for name in SHIPPED {
        let inputs = inputs(&project, name);
        for owner in &SHIPPED[1..] {
            for entry in walkdir::WalkDir::new(project.path(format!("guest-scripts/{owner}"))) {
                let entry = entry.unwrap();
                let path = entry.path().strip_prefix(&project.folder).unwrap().to_str().unwrap();
                let wanted = *owner == name && entry.file_type().is_file() && !path.contains("/wayland/");
                assert_eq!(inputs.iter().any(|input| input == path), wanted, "{path} in {name}");
            }
        }
    }
}

#[test]
fn the_kind_of_desktop_that_is_not_taken_is_no_input() {
    let project = Project::shipped();
    choose_wayland(&project);
    let inputs = inputs(&project, "desktop").join("\n");
    assert!(inputs.contains("/wayland/sway.conf") && !inputs.contains("/x11/"), "{inputs}");
}

#[test]
#[ignore = "run by scripts/test-templates"]
fn the_browser_works_for_any_user_with_no_environment() {
    let project = Project::shipped_on_linux();
    project.tmpl("build browser --audit").ok();
    let script = r#"id -u; env -i /usr/bin/python3 -c 'if True:
        from playwright.sync_api import sync_playwright
        with sync_playwright() as playwright:
            print(playwright.chromium.launch().new_page().evaluate("6 * 7"))'"#;
    assert_eq!(project.bash("browser", script).ok().stdout, "1000\n42\n");
    assert_eq!(project.bash("browser --user 1234", script).ok().stdout, "1234\n42\n");
    assert!(project.evidence("browser")["page.png"].starts_with(b"\x89PNG"));
    project.assert_forks_are_strangers("browser", "");
    project.assert_forks_are_strangers("linux", "");
}

#[test]
#[ignore = "run by scripts/test-templates"]
fn the_x11_desktop_works() {
    let project = Project::shipped_on_linux();
    assert_the_desktop_works(&project, "desktop", "x11");
    project.assert_forks_are_strangers("desktop", "xauth list | grep -o '[0-9a-f]*$'");

    assert!(project.moved_by("guest-scripts/desktop/wayland/sway.conf", "Mod1", "Mod4").is_empty());
    assert_eq!(project.moved_by("guest-scripts/browser/node.sh", "/opt/", "/srv/"), ["browser"]);
    assert_eq!(project.status("desktop")["state"], "current");
    assert_eq!(project.moved_by("guest-scripts/desktop/x11/tint2rc", "%H:%M", "%H.%M"), ["desktop"]);
    assert_eq!(["desktop", "linux"].map(|name| project.status(name)["state"].clone()), ["stale", "current"]);
}

#[test]
#[ignore = "run by scripts/test-templates"]
fn the_wayland_desktop_works() {
    let project = Project::shipped_on_linux();
    choose_wayland(&project);
    // Under a name of its own, since the other story publishes `desktop` in the same home.
    project.write("templates/wayland.toml", project.read("templates/desktop.toml"));
    assert_the_desktop_works(&project, "wayland", "wayland");
}

fn assert_the_desktop_works(project: &Project, name: &str, kind: &str) {
    project.tmpl(&format!("build {name} --audit")).ok();
    let pictures: Vec<_> = project.evidence(name).into_keys().collect();
    assert_eq!(pictures, ["chromium.png", "cua.png", "mousepad.png", "novnc.png", "screen.png", "vnc.png"]);
    project.assert_forks_are_strangers(name, "desktop password");
    assert_the_printed_url_leads_to_vnc(project, name);

    let script = r#"
        . /opt/desktop/lib/environment.sh; echo "$XDG_SESSION_TYPE"
        desktop windows
        desktop click left 3 || echo "$?"
        desktop open mousepod || echo "$?"

        # A window that is too busy to look gets its keys all the same.
        : >note.txt; desktop open mousepad note.txt
        wait_until 120 sh -c 'desktop focused | grep note.txt'
        editor=$(pgrep -x mousepad)
        # Stopped while it has grabbed the X server, it would block every other client.
        until kill -STOP "$editor"; timeout 10 desktop focused >&2; do kill -CONT "$editor"; sleep 1; done
        desktop type late; desktop key shift+r; desktop key ctrl+s
        kill -CONT "$editor"; wait_until 120 test -s note.txt; cat note.txt; echo

        sudo sh /etc/tmpl/stages/*.ready >/dev/null
        cua-driver stop >&2
        while [[ -S /run/desktop/cua.sock ]]; do ((SECONDS < 600)); sleep 0.1; done
        sudo sh /etc/tmpl/stages/*.ready || echo "not ready without the driver"
    "#;
    let output = project.bash(&format!("{name} --sudo"), script).ok();
    assert_eq!(output.stdout, format!("{kind}\n2\n127\nlateR\nnot ready without the driver\n"), "{output}");
}

/// The template's own check opens that page in Chromium. This follows it through `-p` as far as VNC.
fn assert_the_printed_url_leads_to_vnc(project: &Project, name: &str) {
    let mut command = project.command(&format!("run {name} -p 0:6080 -- sh -c 'desktop password; cat'"));
    let mut run = command.stdin(Stdio::piped()).spawn().unwrap();
    let mut progress = BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
    let url = progress.find_map(|line| Some(line.split_once("http://")?.1.to_owned())).unwrap();
    let password = BufReader::new(run.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let (address, page) = url.split_once('/').unwrap();
    assert_eq!(page, format!("vnc.html#autoconnect=1&resize=scale&password={password}"));

    let answers = |path: &str, headers: &str, wanted: &str| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        write!(stream, "GET {path} HTTP/1.1\r\nHost: {address}\r\n{headers}\r\n").unwrap();
        let mut lines = BufReader::new(stream).split(b'\n').map(Result::unwrap);
        lines.any(|line| String::from_utf8_lossy(&line).contains(wanted))
    };
    assert!(answers("/vnc.html", "", "app/ui.js"));
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                   Sec-WebSocket-Key: c2l4dGVlbiBieXRlcy4uLg==\r\n";
    assert!(answers("/websockify", upgrade, "RFB 003.008"));
    drop(run.stdin.take());
    assert!(run.wait().unwrap().success());
}
