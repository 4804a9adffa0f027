//! Every spelling of `user` means what it means to Docker.

use crate::privacy::on_each;
use crate::support::Project;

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
