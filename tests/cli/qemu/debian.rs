//! Real Debian, with systemd: the machine half of `linux`, its export, and `local` under cgroup v2 and AppArmor.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use super::bases::serve_image;
use crate::support::debs::shell;
use crate::support::{Output, Project};

/// The shipped project, with the home that these stories share.
fn shipped() -> Project {
    let mut project = Project::empty();
    project.tmpl("init").ok();
    project.write("tmpl.toml", "project = 'test-qemu'\nbackend = 'qemu'\n");
    project.set_env("TMPL_HOME", std::env::var_os("SHARED_TMPL_HOME").expect("scripts/test-qemu sets it"));
    project.set_env("TMPL_SIZE", "1x3");
    project
}

fn linux() -> Project {
    let project = shipped();
    project.tmpl("build linux").ok();
    project
}

#[test]
#[ignore = "run by scripts/test-qemu"]
fn linux_is_a_whole_machine_and_each_fork_its_own() {
    let project = &linux();
    let receipt = project.tmpl("show linux --json").ok().json();
    let checks = receipt["proofs"].as_array().unwrap().last().unwrap()["checks"].as_array().unwrap().clone();
    for name in ["no unit has failed", "box runs a container", "sshd answers with this machine's key"] {
        assert!(checks.iter().any(|check| check["name"] == name && check["passed"] == true), "{name}");
    }
    assert_eq!(receipt["unpinned"], serde_json::json!([]));

    project.write(
        "look.sh",
        r#"set -e
            cat /etc/machine-id
            ssh-keyscan -T 60 -t ed25519 127.0.0.1 2>/dev/null | grep -v '^#' | cut -d ' ' -f 3
            cut -d ' ' -f 2 /etc/ssh/ssh_host_ed25519_key.pub
            test -e /run/tmpl-ready -a -d "/var/log/journal/$(cat /etc/machine-id)"
            systemctl is-system-running
            cat /proc/sys/kernel/random/boot_id; docker info --format {{.ID}}"#,
    );
    let [first, second] = [(); 2].map(|()| {
        let run = project.command("run linux --verbose -- sh -c").arg(project.read("look.sh")).output();
        let seen = Output::from(run.unwrap()).ok().says("restored from a memory snapshot").stdout;
        seen.lines().map(String::from).collect::<Vec<_>>()
    });
    assert_eq!((&first[1], &second[1]), (&first[2], &second[2]));
    assert!([0, 1, 4, 5].iter().all(|&line| first[line] != second[line]), "{first:?} {second:?}");
}

#[test]
#[ignore = "run by scripts/test-qemu"]
fn systemd_runs_start_once_and_its_failure_is_told() {
    let project = &shipped();
    let step = "run = 'cp $TMPL_SRC/guest-scripts/machine/tmpl-start.service /etc/systemd/system; systemctl enable tmpl-start'";
    let template = |start| {
        project.write(
            "templates/app.toml",
            format!("from = 'debian'\nfork.start = '{start}'\n[[step]]\n{step}"),
        );
    };
    template("echo started >>/run/count; cat /run/count; exit 3");
    let failed = project.tmpl("build app").exits(1).says("`start` of app failed");
    assert_eq!(failed.stderr.matches("│ started").count(), 1, "{failed}");
    template("cat /proc/self/cgroup >>/run/count");
    project.tmpl("build app").ok();
    assert_eq!(project.in_fork("cat /run/count"), "0::/system.slice/tmpl-start.service\n");

    // It is held until the fork's network is served.
    template("echo $PIP_CERT >>/run/count");
    project.tmpl("build app").ok();
    let seen = project.tmpl("run app --allow a.test --host-certificates -- cat /run/count").ok().stdout;
    assert_eq!(seen, "/run/tmpl-host/certificates.pem\n");
}

#[test]
#[ignore = "run by scripts/test-qemu"]
fn a_machine_and_its_kernel_are_built_from_a_vendor_folder() {
    let mut project = shipped();
    project.write("templates/vendored.toml", "from = 'debian'\nstep = [{ packages = ['hello'] }]");
    project.tmpl("build vendored").ok();
    project.tmpl("vendor ../vendor vendored").ok();
    project.set_env("TMPL_HOME", project.beside("empty"));
    project.tmpl("build vendored --vendor ../vendor").ok();
    assert_eq!(project.tmpl("run vendored -- hello").ok().stdout, "Hello, world!\n");
}

struct Plain(Child);

impl Drop for Plain {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Hardware as Proxmox gives it. `restrict` keeps the guest from reaching anything.
const PLAIN_QEMU: &str = "-m 1024 -accel tcg -display none -serial file:console.log \
    -device virtio-scsi-pci -drive file=linux.qcow2,if=none,id=disk,snapshot=on -device scsi-hd,drive=disk \
    -cdrom seed.iso -chardev socket,id=agent,path=agent,server=on,wait=off -device virtio-serial \
    -device virtserialport,chardev=agent,name=org.qemu.guest_agent.0 -device virtio-net-pci,netdev=net \
    -netdev user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:PORT-:22";

const SEED: &str = r#"
    ssh-keygen -q -t ed25519 -N '' -f key
    printf 'instance-id: one\nlocal-hostname: seeded\n' >meta-data
    printf '#cloud-config\nusers:\n- name: ada\n  ssh_authorized_keys: ["%s"]\n' "$(cat key.pub)" >user-data
    genisoimage -quiet -output seed.iso -volid cidata -joliet -rock user-data meta-data
"#;

#[test]
#[ignore = "run by scripts/test-qemu"]
fn the_export_boots_by_itself_and_is_a_cloud_image() {
    let project = &linux();
    let folder = r#"install -d -m 750 -o 12 -g 34 "/run/a b%m\"\\é""#;
    project.write("templates/disk.toml", format!("from = 'linux'\nstep = [{{ run = '{folder}' }}]"));
    project.tmpl("build disk").ok();
    project.tmpl("export disk --format qcow2 -o linux.qcow2").ok();
    let info = shell(&project.folder, "qemu-img check -q linux.qcow2; qemu-img info linux.qcow2");
    assert!(!info.contains("backing"), "{info}");
    shell(&project.folder, SEED);

    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.args(PLAIN_QEMU.replace("PORT", &port).split_whitespace()).current_dir(&project.folder);
    let qemu = Plain(qemu.spawn().unwrap());
    let ssh = |line: &str| {
        let options = "-F none -i key -o BatchMode=yes -o IdentitiesOnly=yes -o ConnectTimeout=20 \
                -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null";
        let mut ssh = Command::new("ssh");
        ssh.args(options.split_whitespace()).args(["-p", &port, "ada@127.0.0.1", line]);
        Output::from(ssh.current_dir(&project.folder).output().unwrap())
    };
    let began = Instant::now();
    while ssh("true").code() != Some(0) {
        assert!(began.elapsed() < Duration::from_secs(1200), "{}", project.read("console.log"));
        std::thread::sleep(Duration::from_secs(3));
    }
    let look =
        "systemctl is-system-running --wait || systemctl --failed; id -un; hostname; ls /run/tmpl-ready";
    assert_eq!(ssh(look).ok().stdout, "running\nada\nseeded\n/run/tmpl-ready\n");
    assert_eq!(ssh("stat -c '%n %a %u:%g' /run/a?b*").ok().stdout, "/run/a b%m\"\\é 750 12:34\n");
    let mut agent = UnixStream::connect(project.path("agent")).unwrap();
    agent.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    agent.write_all(b"{\"execute\": \"guest-get-host-name\"}\n").unwrap();
    let answer = BufReader::new(agent).lines().next().unwrap().unwrap();
    assert!(answer.contains("\"seeded\""), "{answer}");
    drop(qemu);

    let pinned = "disk = '40GiB'\napt = { distribution = 'debian', suite = 'trixie' }";
    let _server = serve_image(project, "cloud", "linux.qcow2", pinned);
    project.write("templates/grown.toml", "from = 'cloud'\nstep = [{ packages = ['hello'] }]");
    project.tmpl("build grown").ok();
    assert_eq!(project.tmpl("show grown --json").ok().json()["unpinned"], serde_json::json!([]));
    let seen = project.tmpl("run grown -- sh -c 'hello; df --output=size -BG / | tail -n 1'").ok().stdout;
    assert_eq!(seen.split_whitespace().collect::<Vec<_>>(), ["Hello,", "world!", "40G"]);
}

const WITH_SYSTEMD: &str =
    "[{ packages = ['uidmap', 'dbus-user-session'] }, { run = 'useradd --create-home box' }]";
/// Under emulation, systemd would take minutes to load all of AppArmor's profiles.
const WITH_NO_INIT: &str = "[{ packages = ['uidmap', 'apparmor', 'passt', 'runc'] }, { run = 'useradd --create-home box; rm /sbin/init' }]";

/// Runs a script as root in a Debian with these steps, where `/opt/inner` is a project of `local` with its tmpl.
fn in_a_host(steps: &str, script: &str) -> String {
    let project = &shipped();
    let inner = Project::with_app("size = '1x1'");
    fs::copy(env!("CARGO_BIN_EXE_tmpl"), inner.path("tmpl")).unwrap();
    inner.write("script.sh", script);
    // The stories share a home, and run side by side.
    let host = format!("host-{}", inner.name());
    project.write(&format!("templates/{host}.toml"), format!("from = 'debian'\nstep = {steps}"));
    project.tmpl(&format!("build {host}")).ok();
    let id = project
        .tmpl(&format!("fork {host} --sudo --network --size 2x3 --lease 30m"))
        .ok()
        .stdout
        .trim()
        .to_owned();
    project.tmpl(&format!("cp '{}' {id}:/opt/inner", inner.folder.display())).ok();
    let seen = project.tmpl(&format!("exec {id} -- bash /opt/inner/script.sh"));
    project.tmpl(&format!("rm {id}")).ok();
    seen.ok().stdout
}

#[test]
#[ignore = "run by scripts/test-qemu"]
fn the_local_backends_limits_hold_under_cgroup_v2() {
    let told = |who| format!("the limits hold for {who}\n{who} stays in a unit that is not delegated\n");
    assert_eq!(in_a_host(WITH_SYSTEMD, include_str!("limits.sh")), told("root") + &told("box"));
}

#[test]
#[ignore = "run by scripts/test-qemu"]
fn the_local_backend_leaves_a_containers_cgroup_usable() {
    assert_eq!(in_a_host(WITH_NO_INIT, include_str!("container.sh")).lines().count(), 3);
}

#[test]
#[ignore = "run by scripts/test-qemu"]
fn the_local_backend_works_under_apparmor_or_says_how() {
    assert_eq!(in_a_host(WITH_NO_INIT, include_str!("apparmor.sh")).lines().count(), 3);
}
