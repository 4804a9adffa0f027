//! What a step is given, and what it leaves.

use super::{Feature, Subject};
use crate::support::leftovers::files_with;
use crate::support::site::Site;

pub fn every_kind_of_step_has_its_effect(project: &mut Subject) {
    project.write("parts/10-a.sh", "#!/bin/sh\necho \"a $1\" >>/opt/order\n");
    project.write("parts/20-b.sh", "echo \"b $1\" >>/opt/order\n");
    project.write("site/.hidden", "h\n");
    project.write("site/deep/tool", "#!/bin/sh\necho tool\n");
    project.chmod("site/deep/tool", 0o744);
    project.write("motd.j2", "{{ env.GREETING }} ${#list[@]} {% include 'tail.txt' %}");
    project.write("tail.txt", "on {{ arch is string }}\n");
    project.app(
        r#"
        env = { GREETING = "it's <me>" }
        [[step]]
        scripts = "parts/*.sh"
        args = ["two words; $x"]
        [[step]]
        copy = { from = "site", to = "/opt/site" }
        [[step]]
        copy = { from = "motd.j2", to = "/home/box/notes/", render = true, mode = "600", owner = "box" }
        [[step]]
        run = "echo never >>/opt/order"
        when = "env.GREETING == 'other'"
        "#,
    );
    project.tmpl("build app").ok();
    let seen = project.in_fork(
        "cat /opt/order /opt/site/.hidden; /opt/site/deep/tool; stat -c '%a %U' /opt/site/deep/tool /home/box/notes",
    );
    assert_eq!(seen, "a two words; $x\nb two words; $x\nh\ntool\n755 root\n755 box\n");
    let note =
        project.tmpl("run app --user box -- sh -c 'cd /home/box/notes; stat -c %a motd; cat motd'").ok();
    assert_eq!(note.stdout.to_lowercase(), "600\nit's <me> ${#list[@]} on true\n");
}

pub fn a_step_has_its_own_user_folder_and_variables(project: &mut Subject) {
    project.set_env("FROM_THE_HOST", "leaked");
    project.write("data/note", "n\n");
    project.app(
        r#"
        env = { BOTH = "template", PATH = "/opt/bin:$PATH" }
        [[step]]
        run = 'echo "$(id -un) $PWD $HOME $BOTH ${FROM_THE_HOST-unset} ${PATH%%:*}" >/opt/first; mkdir -m 750 /opt/home'
        [[step]]
        run = 'echo more >>note; echo "$(id -un) $HOME $BOTH" $(cat note) >/home/box/second'
        user = "box"
        cwd = "data"
        env = { BOTH = "step" }
        [fork]
        cwd = "/opt/home"
        [[check]]
        name = "another user starts in a folder that is closed to them"
        run = 'test "$(id -un) $(pwd)" = "box /opt/home"'
        user = "box"
        "#,
    );
    project.tmpl("build app").ok();
    let seen =
        project.tmpl("run app --user box -- sh -c 'cat /opt/first /home/box/second; echo $BOTH'").ok().stdout;
    assert_eq!(seen, "root / /root template unset /opt/bin\nbox /home/box step n more\ntemplate\n");
    assert_eq!(project.read("data/note"), "n\n");
}

pub fn a_step_sees_only_its_inputs_and_leaves_no_trace(project: &mut Subject) {
    project.write("setup.sh", "#!/bin/sh\nset -e\nfind /opt/kit/src -type f >/opt/seen\n");
    project.write("named.txt", "");
    project.write("unread.txt", "");
    project.app(
        r#"
        mount = "/opt/kit/src"
        [[step]]
        script = "setup.sh"
        trace = false
        inputs = ["named.*"]
        [[step]]
        run = "touch /tmp/mine /run/mine; (while :; do echo x >>/opt/ticks; sleep 1; done) & sleep 1"
        [[step]]
        run = "test ! -e /tmp/mine; test ! -e /run/mine; rm -f /opt/ticks; sleep 2; test ! -e /opt/ticks"
        "#,
    );
    project.tmpl("build app").ok();
    let seen = project
        .in_fork("sort /opt/seen; for p in /opt/kit /tmpl /tmp/mine; do test ! -e $p || echo $p; done");
    assert_eq!(seen, "/opt/kit/src/named.txt\n/opt/kit/src/setup.sh\n");
}

pub fn an_edit_reruns_its_step_and_those_after_it(project: &mut Subject) {
    for name in ["one", "two", "three"] {
        project.write(&format!("{name}.sh"), format!("#!/bin/sh\necho {name} >>/opt/order\n"));
    }
    project.app("step = [{ script = 'one.sh' }, { script = 'two.sh' }, { script = 'three.sh' }]");
    assert_eq!(project.tmpl("build app").ok().steps_run(), ["one.sh", "two.sh", "three.sh"]);
    project.tmpl("build app").ok().says("nothing to do");

    project.replace("two.sh", "echo two", "echo TWO");
    assert_eq!(project.tmpl("why app").ok().stdout, "changed: two.sh\n");
    let expected = &["one.sh", "two.sh", "three.sh"][usize::from(project.every_step)..];
    assert_eq!(project.tmpl("build app").ok().steps_run(), expected);
    assert_eq!(project.in_fork("cat /opt/order"), "one\nTWO\nthree\n");
}

pub fn a_cache_is_there_only_for_the_steps_that_name_it(project: &mut Subject) {
    project.app(
        r#"
        [[step]]
        run = 'mkdir "/opt/a [b]"; echo before >"/opt/a [b]/file"'
        [[step]]
        run = 'cd "/opt/a [b]"; test ! -e file; mkdir in; echo cached | tee file in/other /opt/new/cache/file'
        cache = ["/opt/a [b]", "/opt/new/cache"]
        user = "box"
        [[step]]
        run = 'cd "/opt/a [b]"; test ! -e in; echo between >>file'
        [[step]]
        run = 'cp "/opt/a [b]/in/other" /opt/seen; rm "/opt/a [b]/file"'
        cache = ["/opt/a [b]"]
        "#,
    );
    project.tmpl("build app").ok();
    let seen = project.in_fork("cd /opt; cat seen a\\ */*; stat -c %a a\\ * new/cache; ls -A new/cache");
    assert_eq!(seen, "cached\nbefore\nbetween\n755\n755\n");
}

pub fn a_secret_is_given_and_never_kept(project: &mut Subject) {
    const SECRET: &str = "tok-9f3a 'quoted' $x";
    project.app("[[step]]\nrun = 'echo \"got $TOKEN\"; echo ${#TOKEN} >/opt/length'\nsecrets = ['TOKEN']");
    project.tmpl("build app").exits(2).says("templates/app.toml:3").says("TOKEN is not set");

    project.set_env("TOKEN", SECRET);
    project.tmpl("build app --verbose").ok().says("got ***").never_says("9f3a");
    assert_eq!(project.in_fork("cat /opt/length; echo ${TOKEN-unset}"), format!("{}\nunset\n", SECRET.len()));
    project.set_env("TOKEN", "another-value");
    project.tmpl("build app").ok().says("nothing to do");

    project.set_env("TOKEN", SECRET);
    project.app("[[step]]\nrun = 'echo \"$TOKEN\" >/opt/netrc'\nsecrets = ['TOKEN']");
    project.tmpl("build app").exits(1).says("left the secret TOKEN in /opt/netrc").never_says("9f3a");
    assert_eq!(files_with(&project.home, "tok-9f3a"), [] as [std::path::PathBuf; 0]);
}

pub fn only_those_who_ask_have_the_network(project: &mut Subject) {
    // A default route or tmpl's proxy, read rather than used.
    let routed = "{ grep -q \"^[^ ]*.00000000.\" /proc/net/route || test -n \"${http_proxy-}\"; }";
    let test = |wanted: bool| if wanted { routed.to_owned() } else { format!("! {routed}") };
    let (online, offline) = (test(true), test(false));
    project.app(&format!(
        "step = [{{ run = '{online}', network = true }}, {{ run = '{offline}', network = false }}]\n\
         check = [{{ run = '{offline}' }}, {{ run = '{online}', network = true }}]"
    ));
    project.tmpl("build app").ok();
    let receipt = project.tmpl("show app --json").ok().json();
    let network = &receipt["proofs"][0]["checks"][0]["isolation"]["network"];
    assert_eq!(network, "none");
}

pub fn a_pinned_step_is_recorded_and_replayed(subject: &mut Subject) {
    let site = Site::start();
    site.file("/tool", "one");
    site.serve(subject);
    let get =
        r#"exec 3<>/dev/tcp/files.example.org/80; printf "GET /tool HTTP/1.0\r\n\r\n" >&3; tail -n 1 <&3"#;
    let fetch = if subject.has(Feature::OwnBase) { "wget -qO- http://files.example.org/tool" } else { get };
    subject.app(&format!("step = [{{ run = '{fetch} >/opt/tool' }}, {{ run = 'cp /opt/tool /opt/copy' }}]"));
    subject.chmod("templates", 0o777);
    subject.tmpl("build app").ok().says("recorded http://files.example.org/tool");
    subject.tmpl("build app --locked").ok().says("app: current");
    site.file("/tool", "two");
    subject.tmpl("build app --locked --force").ok();
    assert_eq!(subject.in_fork("cat /opt/copy; find /etc -name '*tmpl-gateway*'"), "one");
}
