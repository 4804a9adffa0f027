//! The shipped templates on boat, built on a machine with systemd, Docker and Chrome that is dressed as boat's.

use serde_json::json;

use crate::support::Project;
use crate::support::boat::Boat;

#[test]
fn the_shipped_templates_fit_a_trial_account() {
    let boat = Boat::start(json!({ "plan": "trial" }));
    let project = boat.shipped();
    let dry_run = boat.costs(0, &project, "build --dry-run --accept android-sdk").ok();
    dry_run
        .says("8 starts needed")
        .says("run: boat's machine")
        .never_says("Docker and sshd")
        .never_says("run: Chromium");
}

/// The look-alike has Debian's packages installed, so apt would not miss one that Ubuntu lacks.
#[test]
fn the_shipped_templates_name_only_packages_that_ubuntu_has() {
    let (project, noble) = (Project::shipped(), include_str!("../../boat/base/noble.txt"));
    for name in crate::support::shipped::SHIPPED {
        let template: toml::Table = project.read(&format!("templates/{name}.toml")).parse().unwrap();
        for step in template["step"].as_array().unwrap() {
            let when = step.get("when").and_then(toml::Value::as_str);
            if matches!(when, Some("backend != 'boat'" | "backend == 'qemu'")) {
                continue;
            }
            for package in step.get("packages").into_iter().flat_map(|list| list.as_array().unwrap()) {
                assert!(noble.lines().any(|line| package.as_str() == Some(line)), "{package} in {name}");
            }
        }
    }
}

const CHILD: &str = r#"
from = "linux"
fork.start = "test ! -e /var/lib/ascii-lazy/active; cat /proc/self/cgroup >>/opt/started; ip route >/opt/routes"

# As an upgrade would, this replaces the program of one of the machine's services.
[[step]]
run = "systemctl show -P InvocationID extra >/opt/extra; cp /bin/sleep /bin/new; mv /bin/new /bin/sleep"

[[step]]
packages = ["greeting"]

[[step]]
network = true
run = """
test "$(systemctl show -P InvocationID extra)" = "$(cat /opt/extra)"
echo 'vm.no_such_setting = 1' >/etc/sysctl.d/fine.conf
rm /etc/systemd/system/{,*.wants/}extra.service
printf '[Service]\\nExecStart=python3 -m http.server 8000\\n[Install]\\nWantedBy=multi-user.target\\n' >/etc/systemd/system/web.service
systemctl enable web
systemctl start docker
"""

[[step]]
network = false
run = "test $(readlink /proc/$(systemctl show -P MainPID docker)/ns/net) = $(readlink /proc/self/ns/net); ! ip route | grep default"

[[step]]
network = true
run = "test $(readlink /proc/$(systemctl show -P MainPID docker)/ns/net) = $(readlink /proc/1/ns/net)"

[[check]]
name = "no daemon is a way out"
wait = "30s"
run = """
set -x
curl -fsS -o /dev/null 127.0.0.1:8000
test ! -s /opt/routes
docker info
for unit in web docker containerd; do
    test "$(sudo readlink /proc/$(systemctl show -P MainPID $unit)/ns/net)" = "$(readlink /proc/self/ns/net)"
done
test -z "$(sudo systemd-run --quiet --pipe ip route)"
"""

[[check]]
name = "boat's machine is fit for box"
run = """
set -x
test "$(id -u) $(cat /usr/share/greeting)" = "1001 hello"
test "$(grep ^0: /opt/started)" = 0::/system.slice/tmpl-start.service
test "$(stat -c %a ~)" = 750
test "$(sudo su - box -c 'echo ${CARGO_HOME-none} $RUSTUP_HOME' | tail -n 1)" = "none /usr/local/rustup"
test "$(sudo su - user -c 'echo $CARGO_HOME' | tail -n 1)" = /usr/local/cargo
test ! -L /usr/local/bin/node; node
test ! -e /usr/share/dbus-1/services/org.freedesktop.secrets.service
test "$(systemctl is-enabled apt-daily-upgrade.timer)" = masked
test "$(systemctl list-units --failed --plain --no-legend | cut -d ' ' -f 1 | xargs)" = "fwupd-refresh.service systemd-sysctl.service"
test "$(systemctl is-system-running)" = starting
"""
"#;

#[test]
#[ignore = "run by scripts/test-boat"]
fn linux_builds_and_passes_every_check_on_a_look_alike_of_the_base() {
    let boat = Boat::look_alike();
    let project = boat.shipped();
    project.write("templates/app.toml", CHILD);
    boat.costs(4, &project, "build app").ok().says("✓ app: check box runs a container").never_says("warning");

    project.write("templates/broken.toml", BROKEN);
    let broken = project.tmpl("build broken").exits(1).says("`no unit has failed` of");
    broken.says(r"got late.service\ lightdm.service").says("`box runs a container` of");

    project.write(
        "templates/unset.toml",
        "from = 'linux'\nstep = [{ run = 'echo nonsense >/etc/sysctl.d/bad.conf' }]",
    );
    project.tmpl("build unset").exits(1).says("`no unit has failed` of").says("bad.conf");
    boat.assert_only_builds(4);
}

/// Has a unit that fails only after a while, breaks one of the base's, and leaves out what makes Docker work in a fork.
const BROKEN: &str = r#"
from = "linux"
fork.start = "systemctl restart lightdm || true; systemctl start --no-block late"

[[step]]
run = """
cd /etc/systemd/system
printf '[Service]\\nType=oneshot\\nExecStart=sh -c "until pgrep -f check-unit[s]; do sleep 1; done; sleep 5; false"\\n' >late.service
mkdir lightdm.service.d
printf '[Service]\\nExecStartPre=false\\n' >lightdm.service.d/override.conf
rm /etc/tmpl/boat.d/mend
"""
"#;

#[test]
#[ignore = "run by scripts/test-boat"]
fn the_browser_drives_boats_chrome_for_any_user() {
    let boat = Boat::look_alike();
    let project = boat.shipped();
    boat.costs(4, &project, "build browser").ok().never_says("warning");
    assert!(project.evidence("browser")["page.png"].starts_with(b"\x89PNG"));

    // boat's own user, in box's home.
    let script = r#"id -un; pwd; env -i /usr/bin/python3 -c 'if True:
        from playwright.sync_api import sync_playwright
        with sync_playwright() as playwright:
            print(playwright.chromium.launch().new_page().evaluate("6 * 7"))'"#;
    assert_eq!(
        project.bash("browser --user 1000 --workdir /home/box", script).ok().stdout,
        "user\n/home/box\n42\n"
    );
    boat.assert_only_builds(2);
}

/// With the network, a fork's ports are the machine's. Checks have a loopback of their own.
const BESIDE: &str = r#"
    . /opt/desktop/lib/environment.sh; echo "$XDG_SESSION_TYPE"
    ss -Hltn '( sport >= :5900 and sport <= :6099 )' | awk '!/::1/ { print $4 }' | sort | xargs
    test "$(</run/tmpl-port-6081)" = "/vnc.html#autoconnect=1&resize=scale&password=$(desktop password)"
    curl -fsS 127.0.0.1:6081/vnc.html | grep app/ui.js >&2
    for who in user box; do
        sudo runuser -u $who -- env -i DISPLAY=:0 PATH=/bin bash -lc \
            'echo $DISPLAY ${XAUTHORITY-none} $(command -v cua-driver)' | tail -n 1
    done
"#;

#[test]
#[ignore = "run by scripts/test-boat"]
fn both_desktops_work_beside_boats_own() {
    let boat = Boat::look_alike();
    let project = boat.shipped();
    let wayland =
        project.read("templates/desktop.toml").replace(r#"DESKTOP = "x11""#, r#"DESKTOP = "wayland""#);
    project.write("templates/wayland.toml", wayland);
    for (name, kind, starts) in [("desktop", "x11", 4), ("wayland", "wayland", 2)] {
        boat.costs(starts, &project, &format!("build {name}")).ok().never_says("warning");
        let pictures: Vec<_> = project.evidence(name).into_keys().collect();
        assert_eq!(
            pictures,
            ["chromium.png", "cua.png", "mousepad.png", "novnc.png", "screen.png", "vnc.png"]
        );

        let output = project.bash(&format!("{name} --network --sudo"), BESIDE).ok();
        let wanted = [
            kind,
            "0.0.0.0:5900 0.0.0.0:6080 127.0.0.1:5901 127.0.0.1:6081",
            ":0 none /usr/local/bin/cua-driver",
            ":1 /run/desktop/Xauthority /opt/desktop/bin/cua-driver",
        ];
        assert_eq!(output.stdout.lines().collect::<Vec<_>>(), wanted, "{output}");
    }
    boat.assert_only_builds(3);
}
