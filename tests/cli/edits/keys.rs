//! Each key of the schemas, and what an edit of it does.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::apt::{Archive, sha256};
use crate::support::busybox::{ROOTFS, layer};
use crate::support::http::{Reply, Server};
use crate::support::registry::Registry;
use crate::support::{ARCH, Project};

/// A key, and a file's text in which `«old|new»` marks the edit.
type Edit = (&'static str, &'static str);

/// These change what a build from nothing gives, or whether there is one.
const OF_THE_RESULT: &[Edit] = &[
    ("from", "from = '«busybox|parent»'"),
    ("size", "size = '«1x1|2x1»'\nstep = [{ run = 'echo $TMPL_SIZE >/opt/a' }]"),
    ("min_size", "size = '1x1'\nmin_size = '«1x1|2x2»'"),
    ("requires", "requires = [«|'license:other'»]"),
    ("mount", "mount = '«/a|/b»'\nstep = [{ script = 'note.sh' }]"),
    ("env", "env = { A = '«1|2»', B = '$A' }"),
    ("step.when", "step = [{ run = 'touch /opt/a', when = '«true|false»' }]"),
    ("step.script", "step = [{ script = '«note|other».sh' }]"),
    ("step.scripts", "step = [{ scripts = '«note|[no]*».sh' }]"),
    ("step.run", "step = [{ run = 'touch /opt/«a|b»' }]"),
    ("step.packages", "step = [{ packages = [«|'absent'»] }]"),
    ("step.args", "step = [{ script = 'note.sh', args = ['«a|b»'] }]"),
    ("step.env", "step = [{ script = 'note.sh', env = { A = '«1|2»' } }]"),
    ("step.user", "step = [{ run = 'chmod 777 /opt' }, { script = 'note.sh'«|, user = 'box'» }]"),
    ("step.cwd", "step = [{ script = 'note.sh', cwd = '«/|/opt»' }]"),
    ("step.timeout", "step = [{ run = 'sleep 0.3', timeout = '«1h|100ms»' }]"),
    (
        "step.network",
        "step = [{ run = 'echo $http_proxy $(ls /sys/class/net) | wc -w >/opt/a', network = «true|false» }]",
    ),
    ("step.network", "step = [{ run = 'echo $SSL_CERT_FILE >/opt/a', network = «'pinned'|false» }]"),
    (
        "step.hosts",
        "step = [{ run = 'wget -S http://169.254.0.1/ 2>&1 | grep -c hosts >/opt/a || :'«|, hosts = []» }]",
    ),
    ("step.inputs", "step = [{ script = 'note.sh', trace = false, inputs = [«|'a'»] }]"),
    ("step.exclude", "step = [{ copy = { from = 'folder', to = '/opt' }, exclude = [«|'folder/b'»] }]"),
    ("step.trace", "step = [{ run = 'cp $TMPL_SRC/a /opt', trace = «true|false» }]"),
    ("step.copy.from", "step = [{ copy = { from = '«a|note.sh»', to = '/opt/a' } }]"),
    ("step.copy.render", "step = [{ copy = { from = 'a', to = '/opt/a', render = «false|true» } }]"),
    ("step.copy.to", "step = [{ copy = { from = 'a', to = '/opt/«a|b»' } }]"),
    ("step.copy.mode", "step = [{ copy = { from = 'a', to = '/opt/a', mode = '«644|604»' } }]"),
    ("step.copy.owner", "step = [{ copy = { from = 'a', to = '/opt/a'«|, owner = 'box'» } }]"),
    (
        "step.download.sha256",
        "step = [{ download = { url = 'URL', sha256 = '«SUM|ZEROS»', to = '/opt/a' } }]",
    ),
    ("step.download.unpack", "step = [{ download = { SOURCE, to = '/opt/a', unpack = «false|true» } }]"),
    ("step.download.strip", "step = [{ download = { SOURCE, to = '/opt', unpack = true, strip = «0|1» } }]"),
    ("step.download.to", "step = [{ download = { SOURCE, to = '/opt/«a|b»' } }]"),
    ("step.download.mode", "step = [{ download = { SOURCE, to = '/opt/a', mode = '«644|604»' } }]"),
    ("step.download.owner", "step = [{ download = { SOURCE, to = '/opt/a'«|, owner = 'box'» } }]"),
    ("step.secrets", "step = [{ run = 'echo ${#TOKEN} >/opt/a', secrets = [«'TOKEN'|»] }]"),
    ("step.cache", "step = [{ run = 'mkdir -p /opt/tool; touch /opt/tool/a', cache = [«'/opt/tool'|»] }]"),
    ("step.cache", "step = [{ copy = { from = 'a', to = '/opt/tool/a' }, cache = [«|'/opt/tool'»] }]"),
    (
        "step.host_certificates",
        "step = [{ run = 'test -s \"$PIP_CERT\"', network = true, host_certificates = «true|false» }]",
    ),
];

const OF_FORKS_AND_CHECKS: &[Edit] = &[
    ("fork.user", "fork = { user = '«root|box»' }"),
    ("fork.cwd", "fork = { cwd = '«/|/opt»' }"),
    ("fork.env", "fork = { env = { A = '«1|2»' } }"),
    ("fork.start.script", "fork = { start = 'touch /opt/«a|b»' }"),
    ("fork.ready.script", "fork = { ready = 'touch /opt/«a|b»' }"),
    ("fork.start.script", "fork.start = { script = '«note|other».sh' }"),
    ("fork.start.args", "fork.start = { script = 'note.sh', args = ['«a|b»'] }"),
    ("fork.start.inputs", "fork.start = { script = 'note.sh', trace = false, inputs = [«|'a'»] }"),
    ("fork.start.exclude", "fork.start = { script = 'note.sh', exclude = [«|'a'»] }"),
    ("fork.start.trace", "fork.start = { script = 'note.sh', trace = «true|false» }"),
    ("fork.ready.script", "fork.ready = { script = '«note|other».sh' }"),
    ("fork.ready.args", "fork.ready = { script = 'note.sh', args = ['«a|b»'] }"),
    ("fork.ready.inputs", "fork.ready = { script = 'note.sh', trace = false, inputs = [«|'a'»] }"),
    ("fork.ready.exclude", "fork.ready = { script = 'note.sh', exclude = [«|'a'»] }"),
    ("fork.ready.trace", "fork.ready = { script = 'note.sh', trace = «true|false» }"),
    ("fork.timeout", "fork = { timeout = '«1m|5m»' }"),
    ("fork.compose", "fork = { «|compose = 'a'» }"),
    ("check.when", "check = [{ run = 'false', when = '«false|true»' }]"),
    ("check.script", "check = [{ script = '«note|fail».sh' }]"),
    ("check.run", "check = [{ run = '«true|false»' }]"),
    ("check.args", "check = [{ run = 'test $1 = a', args = ['«a|b»'] }]"),
    ("check.env", "check = [{ run = 'test $A = a', env = { A = '«a|b»' } }]"),
    ("check.user", "check = [{ run = 'touch /a'«|, user = 'box'» }]"),
    ("check.cwd", "check = [{ run = 'test -d opt', cwd = '«/|/opt»' }]"),
    ("check.timeout", "check = [{ run = 'sleep 0.3', timeout = '«1m|100ms»' }]"),
    (
        "check.network",
        "check = [{ run = 'test $(echo $http_proxy $(ls /sys/class/net) | wc -w) -gt 1', network = «true|false» }]",
    ),
    ("check.inputs", "check = [{ run = 'cat $TMPL_SRC/a', trace = false, inputs = [«'a'|»] }]"),
    ("check.exclude", "check = [{ run = 'test -e $TMPL_SRC/a', exclude = [«|'a'»] }]"),
    ("check.trace", "check = [{ run = 'cat $TMPL_SRC/a', trace = «true|false» }]"),
    ("check.wait", "check = [{ run = 'if [ ! -e /again ]; then touch /again; false; fi'«, wait = '1m'|» }]"),
];

/// These leave a build as it is, and so current.
const OF_NOTHING_BUILT: &[Edit] = &[
    ("description", "description = '«a|b»'"),
    ("save_timeout", "save_timeout = '«1h|2h»'"),
    ("step.name", "step = [{ run = 'true', name = '«a|b»' }]"),
    ("step.timeout", "step = [{ run = 'true', timeout = '«1h|30m»' }, { run = ':', timeout = '«1h|2h»' }]"),
    ("step.share_private", "step = [{ run = 'true', share_private = «false|true» }]"),
    ("step.retries", "step = [{ run = 'true', retries = «0|1» }]"),
    ("step.cache", "step = [{ run = 'true', cache = ['/opt/a«|,key=b,ttl=1d»'] }]"),
    ("step.download.url", "step = [{ download = { url = 'URL«|?b»', sha256 = 'SUM', to = '/opt/a' } }]"),
    ("check.name", "check = [{ run = 'true', name = '«a|b»' }]"),
];

/// Each moves the fingerprint on qemu, or needs a new lock.
const OF_IMAGES: &[Edit] = &[
    ("rootfs", "rootfs = '«images/busybox.tar|a»'"),
    ("disk", "rootfs = 'a'\ndisk = '«1GiB|2GiB»'"),
    ("provider", "«rootfs = 'a'|provider = 'boat'»"),
    ("cloud.sha256", "cloud = { url = 'URL', sha256 = '«SUM|ZEROS»' }"),
    ("oci", "oci = 'HOST/base:«1|2»'"),
    ("apt", "oci = 'HOST/base:1'\napt = «false|{ distribution = 'debian', suite = 'sid' }»"),
    ("dockerfile", "dockerfile = '«Dockerfile|folder/Dockerfile»'"),
    ("dockerfile_inline", "dockerfile_inline = \"FROM HOST/base:1\\nRUN «a|b»\""),
    ("context", "dockerfile = 'Dockerfile'\ncontext = '«.|folder»'"),
    ("args", "dockerfile = 'Dockerfile'\nargs = { A = '«1|2»' }"),
    ("target", "dockerfile = 'Dockerfile'\ntarget = '«one|two»'"),
];

/// Each is a replacement in the test archive's image, after which its lock no longer fits.
const OF_ARCHIVES: &[(&str, &str, &str)] = &[
    ("bootstrap.distribution", "'acme'", "'other'"),
    ("bootstrap.suite", "'one'", "'two'"),
    ("bootstrap.components", "suite =", "components = ['main', 'more']\nsuite ="),
    ("bootstrap.extra_suites", "suite =", "extra_suites = ['more']\nsuite ="),
    ("bootstrap.keys", "keys = [", "keys = ['0123456789ABCDEF0123456789ABCDEF01234567', "),
    ("bootstrap.keyring_package", "suite =", "keyring_package = 'other'\nsuite ="),
    ("bootstrap.snapshot", "/snapshot/", "/other/"),
    ("bootstrap.security_snapshot", "/snapshot-security/", "/other/"),
];

/// Each changes `app`'s state or its keys, with no build.
const OF_PROJECTS: &[Edit] = &[
    ("project", "project = '«one|two»'"),
    ("backend", "backend = '«local|qemu»'"),
    ("root", "root = '«.|folder»'"),
    ("accept", "accept = [«'mine'|»]"),
    ("registry", "registry = '«off|HOST/team»'"),
];

/// These say where bytes with a known hash come from, how many builds are kept, or how a machine is had.
/// They are read anew by every command, and no build or proof holds them.
const READ_ON_EVERY_RUN: &str = "image.description image.cloud.url project.keep project.apt_mirror \
    project.mirrors project.docker.step_runtime project.docker.unlimited project.docker.network \
    project.qemu.boot_timeout project.qemu.silence_timeout project.qemu.memory_snapshots \
    project.boat.capacity_wait project.boat.restore_timeout project.boat.lease project.boat.saved_snapshots";

const PROBE: &str = "id; pwd; echo $A $B; find /opt | sort | xargs stat -c '%n %a %u'
    find /opt -type f | sort | xargs -r md5sum";

/// The text before the edit, and after it.
fn versions(text: &str) -> [String; 2] {
    let edit = regex::Regex::new(r"«([^|]*)\|([^»]*)»").unwrap();
    ["$1", "$2"].map(|side| edit.replace_all(text, side).into_owned())
}

/// What the tables' texts refer to.
struct Kit {
    server: Server,
    sum: String,
}

impl Kit {
    fn new() -> Self {
        let archive = layer(&["top/file=text"]);
        Self { sum: sha256(&archive), server: Server::start(move |_| Reply::ok(archive.clone())) }
    }

    fn fill(&self, text: &str) -> String {
        let text = text
            .replace("SOURCE", "url = 'URL', sha256 = 'SUM'")
            .replace("URL", &format!("{}/a", self.server.url));
        text.replace("SUM", &self.sum).replace("ZEROS", &"0".repeat(64))
    }

    fn project(&self) -> Project {
        let mut project = Project::with_app("");
        project.write("templates/parent.toml", "from = 'busybox'\nenv = { A = 'inherited' }");
        project.write(
            "note.sh",
            "{ id; pwd; echo $0 $A \"$@\"; ls $TMPL_SRC; cat $TMPL_SRC/a 2>&1 || :; } >>/opt/note\n",
        );
        project.write("other.sh", "touch /opt/other\n");
        project.write("fail.sh", "test -d /opt/note/absent\n");
        ["a", "folder/a", "folder/b"].iter().for_each(|file| project.write(file, "{{ arch }}"));
        project.set_env("TOKEN", "a secret");
        project
    }

    fn write(&self, project: &Project, text: &str) {
        let from = if text.starts_with("from") { "" } else { "from = 'busybox'\n" };
        project.write("templates/app.toml", format!("{from}{}", self.fill(text)));
    }

    /// Builds `text`, and returns what a fork is like, or else the exit code.
    fn outcome(&self, project: &Project, text: &str) -> Result<String, Option<i32>> {
        self.write(project, text);
        match project.tmpl("build app").code() {
            Some(0) => Ok(format!(
                "{}{}",
                project.in_fork(PROBE),
                project.tmpl("show app --json").ok().json()["fork"]
            )),
            code => Err(code),
        }
    }

    fn assert_like_a_build_from_nothing(&self, edits: &[Edit]) {
        for (key, text) in edits {
            let ([old, new], edited) = (versions(text), self.project());
            let (before, fresh) = (self.outcome(&edited, &old), self.outcome(&self.project(), &new));
            assert!(before.is_ok() && before != fresh, "`{key}` shows no effect: {before:?}");
            assert_eq!(self.outcome(&edited, &new), fresh, "after an edit of `{key}`");
        }
    }
}

#[test]
fn an_edit_of_a_step_gives_what_a_build_from_nothing_gives() {
    Kit::new().assert_like_a_build_from_nothing(OF_THE_RESULT);
}

#[test]
fn an_edit_of_the_fork_or_a_check_gives_what_a_build_from_nothing_gives() {
    Kit::new().assert_like_a_build_from_nothing(OF_FORKS_AND_CHECKS);
}

#[test]
fn an_edit_that_changes_no_result_builds_nothing() {
    let kit = Kit::new();
    let project = kit.project();
    for (key, text) in OF_NOTHING_BUILT {
        let [old, new] = versions(text);
        kit.outcome(&project, &old).unwrap();
        kit.write(&project, &new);
        assert_eq!(project.status("app")["state"], "current", "after an edit of `{key}`");
    }
}

/// The fingerprint and the checks' key, or null while there is no lock.
fn keys(project: &Project, backend: &str) -> [Value; 2] {
    let answer = project.tmpl(&format!("fingerprint app --json --backend {backend}")).with_any_code();
    assert!(answer.code == Some(0) || answer.stdout.contains("is locked"), "{answer}");
    ["fingerprint", "checks_key"].map(|key| answer.json()[key].clone())
}

#[test]
fn an_edit_of_an_image_moves_the_fingerprint_or_needs_a_new_lock() {
    let (kit, registry) = (Kit::new(), Registry::start());
    registry.put_image("base", "1", ARCH, &[], &[&ROOTFS]);
    let project = kit.project();
    let dockerfile = format!("FROM {}/base:1 AS one\nARG A\nCOPY a /\nFROM one AS two\n", registry.host);
    ["Dockerfile", "folder/Dockerfile"].iter().for_each(|file| project.write(file, &dockerfile));
    for (key, text) in OF_IMAGES {
        let [old, new] = versions(&kit.fill(text).replace("HOST", &registry.host));
        project.write("images/busybox.toml", old);
        project.tmpl("lock").ok();
        let before = keys(&project, "qemu");
        project.write("images/busybox.toml", new);
        assert!(before[0].is_string() && keys(&project, "qemu") != before, "after an edit of `{key}`");
    }

    let archive = Archive::new();
    archive.publish(-10);
    let project = archive.project("");
    project.tmpl("lock").ok();
    let image = project.read("images/acme.toml");
    for (key, old, new) in OF_ARCHIVES {
        project.write("images/acme.toml", image.replace(old, new));
        assert_eq!(project.status("app")["state"], "unpinned", "after an edit of `{key}`");
    }
}

#[test]
fn an_edit_of_the_project_leaves_no_build_current_that_it_bears_on() {
    let (kit, registry) = (Kit::new(), Registry::start());
    let project = kit.project();
    project.write("folder/images/busybox.tar", &*ROOTFS);
    project.write("folder/a", "another");
    project.app("requires = ['license:mine']\nstep = [{ copy = { from = 'a', to = '/opt/a' } }]");
    for (key, text) in OF_PROJECTS {
        let accept = if *key == "accept" { "" } else { "accept = ['mine']\n" };
        let [old, new] = versions(&format!("{accept}{text}").replace("HOST", &registry.host));
        project.write("tmpl.toml", old);
        project.tmpl("build app").ok();
        project.write("tmpl.toml", new);
        assert_ne!(project.status("app")["state"], "current", "after an edit of `{key}`");
    }
}

/// These need a host that not every one is, so only their keys are compared.
#[test]
fn kvm_builds_again_and_another_runtime_proves_again() {
    let project = Project::with_app("step = [{ run = 'true' }]");
    let before = keys(&project, "docker");
    project.write("tmpl.toml", format!("{}[docker]\nruntime = 'runsc'", project.read("tmpl.toml")));
    let after = keys(&project, "docker");
    assert!(after[0] == before[0] && after[1] != before[1]);
    project.replace("templates/app.toml", "step =", "requires = ['kvm']\nstep =");
    assert_ne!(keys(&project, "docker")[0], before[0]);
}

fn leaves(root: &Value, schema: &Value, path: &str) -> Vec<String> {
    let schema = schema["$ref"].as_str().map_or(schema, |it| root.pointer(&it[1..]).unwrap());
    match schema["properties"].as_object().or(schema["items"]["properties"].as_object()) {
        Some(keys) => {
            keys.iter().flat_map(|(key, inner)| leaves(root, inner, &format!("{path}.{key}"))).collect()
        }
        None => vec![path.to_owned()],
    }
}

#[test]
fn the_tables_have_every_key_of_the_schemas() {
    let project = Project::empty();
    let schema = |kind| {
        let root = project.tmpl(&format!("schema {kind}")).ok().json();
        leaves(&root, &root, kind)
    };
    let all: BTreeSet<_> = ["template", "image", "project"].into_iter().flat_map(schema).collect();
    let templates = [OF_THE_RESULT, OF_FORKS_AND_CHECKS, OF_NOTHING_BUILT].concat();
    let images = OF_IMAGES.iter().map(|edit| edit.0).chain(OF_ARCHIVES.iter().map(|edit| edit.0));
    let projects = OF_PROJECTS.iter().map(|edit| edit.0).chain(["docker.runtime"]);
    let listed = (templates.iter().map(|edit| format!("template.{}", edit.0)))
        .chain(images.map(|key| format!("image.{key}")))
        .chain(projects.map(|key| format!("project.{key}")))
        .chain(READ_ON_EVERY_RUN.split(' ').map(String::from));
    assert_eq!(listed.collect::<BTreeSet<_>>(), all);
}
