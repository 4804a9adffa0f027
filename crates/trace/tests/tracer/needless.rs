//! Words that look like project paths and are none.

use crate::support::{CONF, Kit, kit};

#[test]
fn a_sub_command_or_a_package_is_no_path() {
    Kit::new()
        .files("install/x version/x get/x pods/x git/x rand/x")
        .file("setup", "#!/bin/sh\ncat a")
        .check_both(&[
            ("helm version; openssl rand 8; kubectl get pods; docker compose version", ""),
            ("$(guest) install git; unheard-of -y install git conf; gem install conf", ""),
            ("unheard-of setup; unheard-of plugin install git", ""),
            ("unheard-of ./install; unheard-of version/", "install/x version/x"),
            ("unheard-of conf", CONF),
            ("stow git install", "git/x install/x"),
            (
                "kubectl apply -f pods; helm install app git; docker build -t conf install",
                "pods/x git/x install/x",
            ),
            ("zip -r /tmp/z.zip install; unheard-of install --from git", "install/x git/x"),
            ("unheard-of install a", "a"),
        ]);
}

#[test]
fn a_dot_may_be_a_query_or_a_destination() {
    Kit::new().check_both(&[
        ("yq . /etc/app.yml; gojq . a; guest | unheard-of .", "a"),
        ("unheard-of . /etc/app.toml; switchctl set table . key=value", ""),
        ("scp host:file .; aws s3 cp s3://bucket/x .; docker cp box:/x .", ""),
    ]);
    Kit::new().run("scp -r . host:").reads_at_least("a lib/README");
}

#[test]
fn what_the_guest_says_is_no_project_path() {
    Kit::new().files("other/install.sh").check_both(&[
        ("cd lib; cp \"$(getent passwd root | cut -d: -f7)\" /tmp/x", "lib/"),
        ("cd lib; cat \"$(uname -r)\"; . \"$(guest)\"; cd \"$(guest)\"; cat README", "lib/"),
        ("cd \"$(guest)\"; ./install.sh; \"$(guest)/bin/tool\"; . \"$(guest)/env.sh\"", ""),
        ("cd /tmp; v=1; guest && v=$(uname -r); d=pkg-$v; cd $d; ./install.sh", ""),
        ("f=$(guest); sh \"./$f\"; apt install \"./$f\"", ""),
        ("cd conf; cat \"$(guest).conf\"", "conf/x.conf conf/y.conf"),
    ]);
    Kit::new().files("Linux/README").check_both(&[("cd \"$(uname)\"; cat README", "Linux/README")]);
}

#[test]
fn a_file_that_may_be_removed_holds_nothing_new() {
    Kit::new().file("vars", "f=x").check_both(&[
        ("guest && rm -rf \"$src\"; . ./vars; cat conf/$f.conf", "vars conf/x.conf"),
        ("guest && rm -f a; [ -f a ] || cat b", "a b"),
    ]);
}

#[test]
fn patterns_and_metadata_read_no_contents() {
    Kit::new().check_both(&[
        ("pacman -S --overwrite \"$src/*\" x; dpkg -S \"$src/conf/*\"", ""),
        ("unheard-of --exclude \"$src/*\" --ignore=$src/conf", ""),
        ("findmnt -T $src; df -h $src .; mountpoint -q $src; du -sh $src; lsattr -d .; pgrep -f $src", ""),
        ("setfacl -m u:app:r a; restorecon conf", "a conf/"),
    ]);
}

#[test]
fn an_export_on_the_same_line_is_no_prefix() {
    Kit::new().check_both(&[("export L=$src/lib; . \"$L/log.sh\"; unheard-of", "lib/log.sh")]);
}

#[test]
fn a_script_that_hands_itself_on_is_followed_in_bounded_time() {
    let uses: String = (0..300).map(|n| format!("guest && notify \"$0\" failed {n}\n")).collect();
    kit().check_both(&[
        (&format!("{uses}cat b"), "b"),
        ("if [ \"$1\" = --root ]; then cat b; else elevate \"$0\" --root; fi", "b"),
    ]);
}

#[test]
fn the_shell_can_ignore_case_and_names_in_a_glob() {
    let kit = Kit::new().files("k/ONE.PEM k/two.pem k/.dot k/skip.bak K/three.pem");
    for code in [
        "shopt -s nocaseglob; cat k/*.pem",
        "shopt -s nocaseglob; cat k/[n-p]*",
        "shopt -s nocaseglob; cat [k]/T*",
        "bash -O nocaseglob -c 'cat k/o*'",
        "GLOBIGNORE=none; cat k/*",
        "GLOBIGNORE='k/*.bak:*.pem'; cat k/*",
        "GLOBIGNORE=none; unset GLOBIGNORE; cat k/*",
    ] {
        let mut bash = std::process::Command::new("bash");
        let (opened, _) =
            crate::opened::opened_by(bash.args(["-c", code]).current_dir(kit.root()), kit.root());
        kit.run(code).reads(&Vec::from_iter(opened).join(" "));
    }
}

#[test]
fn a_container_build_in_the_root_reads_what_its_dockerfile_copies() {
    let dockerfile = "FROM x\r\n# COPY d /\r\ncopy --chmod=755 a \\\r\n  conf/*.conf /etc/\r\nCOPY --from=x b /\r\n\
                      ADD [\"parts/$N.sh\", \"/\"]\r\nRUN --mount=type=cache,target=/x --mount=source=c,target=/c true";
    let read = "Dockerfile .dockerignore a conf/x.conf conf/y.conf parts/1.sh parts/2.sh parts/notes.txt c";
    let kit = Kit::new().file("Dockerfile", dockerfile).file("all.docker", "COPY . /").files(".dockerignore");
    let kit = kit.check_both(&[("docker build -t app:1 .", read), ("cd /; podman build $src --pull", read)]);
    kit.run("docker buildx build -f all.docker .").reads_at_least("b d").says("the whole project");
    kit.run("docker run -v $src:/work app").reads_at_least("b d");
    kit.with("--watched").check(&[("docker run -v $src:$src -w $src app", "")]);
}

#[test]
fn what_prepares_a_cd_is_taken_to_succeed() {
    Kit::new().files("Makefile").check_both(&[
        ("mkdir /tmp/b && cd /tmp/b\nmake", ""),
        ("git clone https://example.org/x /tmp/x && cd /tmp/x && ./configure\nmake; cat a", ""),
        ("[ -d /tmp/b ] && cd /tmp/b\ncat a", "a"),
        ("cd /tmp/b 2>/dev/null && make\ncat a", "a"),
        ("mkdir /tmp/b && cd /tmp/b || true\ncat a", "a"),
    ]);
}

#[test]
fn the_root_is_not_read_by_being_mentioned() {
    Kit::new().check_both(&[
        ("notify \"installed from $src\"; \"$EDITOR\" .; gsutil cp \"$(guest)\" ./", ""),
        ("picker --preview \"'$src'/a {}\"", "a"),
        (
            "for f in $(find / -name x.conf); do cat \"$f\"; chown -R 0 \"$(dirname \"$f\")\"; done",
            "conf/x.conf",
        ),
        ("cat \"$(picker conf)\"", CONF),
    ]);
}
