//! Every spelling of `user` means what it means to Docker.

use crate::privacy::on_each;
use crate::support::debs::shell;
use crate::support::docker::Daemon;
use crate::support::{Output, Project};

const ACCOUNTS: &str = "echo crew:x:4100:root,sailor,4001 >>/etc/group; echo sailor:x:4200: >>/etc/group
    echo sailor:x:4000:4200::/home/sailor:/bin/sh >>/etc/passwd";
/// The kernel's own list of groups, which `id` would add the primary one to.
const WHO: &str = "echo $(id -u) $(id -g) $(grep Groups: /proc/self/status) $HOME";
const SPELLINGS: [(&str, &str); 9] = [
    ("sailor", "4000 4200 Groups: 4100 4200 /home/sailor\n"),
    ("4000", "4000 4200 Groups: 4100 4200 /home/sailor\n"),
    ("sailor:sailor", "4000 4200 Groups: 4200 /home/sailor\n"),
    ("4000:crew", "4000 4100 Groups: 4100 /home/sailor\n"),
    ("sailor:77", "4000 77 Groups: 77 /home/sailor\n"),
    ("4001", "4001 0 Groups: 0 /\n"),
    ("4001:4001", "4001 4001 Groups: 4001 /\n"),
    ("root", "0 0 Groups: 0 4100 /root\n"),
    ("0:crew", "0 4100 Groups: 4100 /root\n"),
];

on_each!(a_command_has_the_ids_and_the_home_that_docker_gives: local docker qemu boat);
fn a_command_has_the_ids_and_the_home_that_docker_gives(project: &mut Project) {
    project.app(&format!("[[step]]\nrun = '''{ACCOUNTS}'''"));
    project.tmpl("build app").ok();
    let id = project.tmpl("fork app").ok().stdout;
    let seen = SPELLINGS.map(|(user, _)| project.tmpl(&format!("exec {id} -u {user} -- sh -c '{WHO}'")));
    project.tmpl(&format!("rm {id}")).ok();
    assert_eq!(seen.map(|it| it.ok().stdout), SPELLINGS.map(|(_, wanted)| wanted));
}

/// The entrypoint changes the user with BusyBox, util-linux or coreutils.
#[test]
fn docker_itself_and_the_images_entrypoint_give_the_same() {
    let mut project = Project::with_app(&format!("[[step]]\nrun = '''{ACCOUNTS}'''"));
    let (docker, name) = (Daemon::of_machine().host(&mut project), project.name());
    project.set_env("TMPL_BACKEND", "local");
    let programs = "/usr/bin/setpriv /usr/sbin/chroot /usr/bin/dash";
    let libraries = format!("$(ldd {programs} | grep -o '[[:space:]]/[^ ]*')");
    shell(&project.folder, &format!("mkdir tools; cp -L --parents {programs} {libraries} tools"));
    project
        .write("templates/child.toml", "from = 'app'\nstep = [{ copy = { from = 'tools', to = '/opt' } }]");
    project.tmpl("build child").ok();
    project.tmpl(&format!("export child --tag {name} -o image.tar")).ok();
    docker.docker(&format!("load -i {}", project.path("image.tar").display())).ok();

    let id =
        docker.lines(&format!("run --detach --network none --label tmpl.project={name} {name}")).join("");
    let wanted = SPELLINGS.map(|(_, wanted)| wanted);
    let by_docker = SPELLINGS.map(|(user, _)| docker.docker(&format!("exec -u {user} {id} sh -c '{WHO}'")));
    assert_eq!(by_docker.map(|it| it.ok().stdout), wanted);

    let each = format!(
        "for user in {}; do echo user=$user >>/etc/tmpl/fork; /etc/tmpl/enter /bin/sh -c '{WHO}'; done",
        SPELLINGS.map(|(user, _)| user).join(" ")
    );
    // BusyBox's shell would prefer its own applets.
    let util_linux =
        "ln -s /opt/lib /opt/lib64 /; cp /opt/usr/bin/setpriv /usr/bin; ln -sf /opt/usr/bin/dash /bin/sh";
    let coreutils = "rm /usr/bin/setpriv; cp /opt/usr/sbin/chroot /usr/bin";
    for setup in [":", util_linux, coreutils] {
        let mut exec = docker.command(&format!("exec {id} sh -ec"));
        let seen = Output::from(exec.arg(format!("{setup}; {each}")).output().unwrap()).ok().stdout;
        assert_eq!(seen, wanted.concat(), "{setup}");
    }
}
