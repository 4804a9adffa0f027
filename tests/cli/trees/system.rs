//! The files that a runtime has a hand in: those of `/run`, and the names in `/etc`.

use super::{extend_base, with_odd, with_sudo};
use crate::qemu;
use crate::support::debs::shell;
use crate::support::{Output, Project, boat};

const LOOK: &str = "cd /run; stat -c '%n %a %u:%g' app app/private lock/app; find app -type f -o -type l; \
    test ! -e gone; grep -e db.test -e localhost /etc/hosts";
const SEEN: &str =
    "app 2750 1000:50\napp/private 700 0:0\nlock/app 755 0:0\n192.0.2.7 db.test\n127.0.0.1 localhost\n";

pub fn hosts_and_the_folders_of_run_last(project: &Project) {
    let app = format!(
        r#"[[step]]
        run = """
        cd /run; mkdir -p app/private lock/app gone/too; chown 1000:50 app; chmod 2750 app
        chown 0:0 app/private; chmod 00700 app/private; echo $TOKEN >app/token; ln -s token app/link
        {{ grep -v localhost /etc/hosts || :; echo 192.0.2.7 db.test; echo 127.0.0.1 localhost; }} >/tmp/hosts
        cat /tmp/hosts >/etc/hosts
        """
        secrets = ['TOKEN']
        [[step]]
        run = "rmdir /run/gone/too /run/gone; ({LOOK}) >/opt/seen""#
    );
    project.app(&app);
    let built = project.command("build app").env("TOKEN", "hunter2-hunter2").output().unwrap();
    Output::from(built).ok();
    project.write("templates/child.toml", "from = 'app'\nstep = [{ run = 'mkdir /run/app/more' }]");
    project.tmpl("build child").ok();
    let seen = with_sudo(project, "child", &format!("cat /opt/seen; {LOOK}; test -d app/more"));
    assert_eq!(seen, SEEN.repeat(2));
}

pub fn an_export_has_them_too(project: &Project) {
    project.tmpl("export app --format rootfs -o root.tar").ok();
    let look = LOOK.replace(" /", " $root/");
    let script =
        format!("mkdir ../root; root=$PWD/../root; tar -xpf root.tar --numeric-owner -C $root; {look}");
    assert_eq!(shell(&project.folder, &script), SEEN);
}

pub fn a_change_of_the_lent_resolver_is_refused(project: &Project) {
    project.app("step = [{ run = 'echo options ndots:3 >>/etc/resolv.conf' }]");
    project.tmpl("build app").exits(1).says("app.toml:2").says("changed /etc/resolv.conf").says("`start`");
}

#[test]
fn on_local() {
    for project in [Project::new(), Project::new().for_ordinary_user()] {
        extend_base(&project, "mkdir -p run/base run/systemd/system; touch run/base/pid", "");
        hosts_and_the_folders_of_run_last(&project);
        an_export_has_them_too(&project);
        assert_eq!(project.in_fork("find /run/base /run/systemd"), "/run/base\n/run/systemd\n");
        a_change_of_the_lent_resolver_is_refused(&project);
        project.app("step = [{ run = 'echo box | tee /etc/resolv.conf /etc/hostname', network = false }]");
        project.tmpl("build app").ok();
        assert_eq!(project.in_fork("cat /etc/resolv.conf /etc/hostname"), "box\nbox\n");
    }
}

#[test]
fn on_qemu() {
    let project = qemu::tiny::project();
    hosts_and_the_folders_of_run_last(&project);
    a_change_of_the_lent_resolver_is_refused(&project);
}

#[test]
fn on_boat() {
    let boat = boat::Boat::start(serde_json::json!({}));
    let project = boat.project("");
    hosts_and_the_folders_of_run_last(&project);
    a_change_of_the_lent_resolver_is_refused(&project);
}

#[test]
fn a_socket_hides_the_folder_that_it_replaced() {
    let project = with_odd(Project::with_app(
        "step = [
            { run = 'mkdir /opt/s; touch /opt/s/old' },
            { run = 'rm -r /opt/s; odd socket /opt/s; mkdir /opt/new; odd socket /opt/new/s' },
        ]",
    ));
    project.tmpl("build").ok();
    project.tmpl("export app --format rootfs -o root.tar").ok();
    assert_eq!(shell(&project.folder, "tar -tf root.tar | grep ^opt | xargs"), "opt opt/new\n");
}

#[test]
fn a_name_like_a_whiteout_is_kept_and_deletes_nothing() {
    let project = Project::with_app("step = [{ run = 'touch /opt/.wh.data /opt/.wh..wh..opq' }]");
    extend_base(&project, "mkdir opt; touch opt/data opt/kept opt/.wh.kept", "");
    project.tmpl("build").ok();
    assert_eq!(project.in_fork("ls -A /opt | xargs"), ".wh..wh..opq .wh.data .wh.kept data kept\n");
    project.tmpl("export app -o app.tar").exits(1).says("/opt/.wh.kept").says("remove it");
}

#[test]
fn a_folder_stays_deleted_when_the_file_that_replaced_it_is_left_out() {
    let project = Project::with_app(
        "step = [
            { run = 'mkdir -p /opt/a/b; mkfifo /opt/a/b/old' },
            { run = 'rm -r /opt/a; mkdir /opt/a; echo key >/opt/a/b' },
            { run = 'cd /opt/a; rm b; mkdir b; mkfifo fifo; ln fifo same' },
        ]",
    );
    project.tmpl("build").ok();
    project.tmpl("export app -o app.tar").ok();
    let unpack = "mkdir ../out; cd ../out; tar -xf ../project/app.tar; umoci unpack --image .:latest bundle
        cd bundle/rootfs/opt/a; ls b; stat -c %h same";
    assert_eq!(shell(&project.folder, unpack), "2\n");
}
