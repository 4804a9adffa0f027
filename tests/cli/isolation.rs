//! What a guest of the `local` backend cannot do, and what is left when tmpl is killed.

mod mounts;

use std::process::Command;

use rustix::process::{Signal, geteuid};

use crate::support::{Output, Project, leftovers, signal, wait_for_line, wait_until};

impl Project {
    /// Makes a program for a guest from C.
    pub fn compile(&self, name: &str, source: &str) {
        self.write(&format!("{name}.c"), source);
        let mut gcc = Command::new("gcc");
        gcc.args(["-static", "-o", name, &format!("{name}.c")]).current_dir(&self.folder);
        Output::from(gcc.output().unwrap()).ok();
    }
}

fn built(project: Project) -> Project {
    project.app("");
    project.tmpl("build app").ok();
    project
}

#[test]
fn root_in_a_guest_has_no_hold_on_the_host() {
    let script = r#"
        grep -E '^(Seccomp|NoNewPrivs):' /proc/self/status | tr -d '\t'
        try() { if sh -c "$1" 2>/dev/null; then echo "could: $1"; fi; }
        try 'mount -t tmpfs none /opt'
        try 'mknod /opt/node c 1 3'
        try 'unshare -U true'
        try 'hostname other'
        try 'echo other >/proc/sys/kernel/hostname'
        try 'mkdir /sys/fs/cgroup/mine'
        try 'cat /proc/1/environ'
        try 'ls /proc/1/fd/0/'
        try 'test -e /dev/kvm'
        set -- /proc/[0-9]*; echo "$# processes"
    "#;
    for project in [Project::new(), Project::new().for_ordinary_user()].map(built) {
        let seen = Output::from(project.command("run app --sudo -- sh -c").arg(script).output().unwrap());
        assert_eq!(seen.ok().stdout, "NoNewPrivs:0\nSeccomp:2\n2 processes\n");
        let status = project.in_fork("grep -E '^(Cap(Eff|Bnd)|NoNewPrivs)' /proc/self/status | tr -d '\t0'");
        assert_eq!(status, "CapEff:\nCapBnd:\nNoNewPrivs:1\n");
    }
}

#[test]
fn calls_that_could_pass_the_filter_are_absent() {
    let project = built(Project::new());
    let source = r#"
        #include <stdio.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int main(void) {
            long calls[] = {SYS_clone3, 0x40000000 | SYS_getpid, SYS_keyctl, SYS_close};
            for (int i = 0; i < 4; i++) {
                syscall(calls[i], -1, 0);
                printf("%m\n");
            }
        }"#;
    project.compile("calls", source);
    assert_eq!(
        project.tmpl("run app --sudo --mount calls:/opt/calls -- /opt/calls").ok().stdout,
        "Function not implemented\nFunction not implemented\nOperation not permitted\nBad file descriptor\n"
    );
}

#[test]
fn limits_hold() {
    let project = built(Project::new());
    let cores = std::thread::available_parallelism().unwrap().get().min(2);
    assert!(project.in_fork("nproc").trim().parse::<usize>().unwrap() >= cores);
    let run = project.tmpl("run app --size 1x1 --json -- nproc").ok();
    let had = run.json()["isolation"].clone();
    assert_eq!(run.json()["stdout"], "1\n");
    assert_eq!([&had["memory_bytes"], &had["processes"]], [1 << 30, 512]);
    project
        .tmpl("run app --size 1x1 -- dd if=/dev/zero of=/dev/null bs=1500M count=1")
        .exits(137)
        .says("out of memory");
    let count = project.in_fork("(i=0; while [ $i -lt 700 ]; do sleep 600 & i=$((i+1)); done) 2>/dev/null || :; set -- /proc/[0-9]*; echo $#");
    assert!((500..=512).contains(&count.trim().parse::<u32>().unwrap()), "{count}");

    project.app("size = '1x1'\nstep = [{ run = 'dd if=/dev/zero of=/dev/null bs=1500M count=1' }]");
    project.tmpl("build app").exits(1).says("ran out of memory").says("larger `size`");
}

#[test]
fn processes_are_limited_for_a_root_who_can_make_no_cgroup() {
    let project = built(Project::new());
    let host = std::fs::read_to_string("/proc/sys/kernel/pid_max").unwrap();
    let many = "(i=0; while [ $i -lt 900 ]; do sleep 600 & i=$((i+1)); done) 2>/dev/null; set -- /proc/[0-9]*; echo $#";
    let script = r#"mount -t tmpfs -o ro none /sys/fs/cgroup; exec tmpl run app -- sh -c "$0""#;
    let seen = project.program("unshare").args(["--mount", "sh", "-ec", script, many]).output().unwrap();
    let seen = Output::from(seen).ok();
    let is_told = seen.stderr.contains("share your own limit on processes");
    assert_eq!(seen.stdout.trim().parse::<u32>().unwrap() <= 812, !is_told, "{seen}");
    assert_eq!(std::fs::read_to_string("/proc/sys/kernel/pid_max").unwrap(), host);
}

#[test]
fn memory_is_limited_for_a_user_who_can_make_no_cgroup() {
    let project = built(Project::new().for_ordinary_user());
    let run = |script: &str| {
        Output::from(project.command("run app --size 1x1 --json -- sh -c").arg(script).output().unwrap())
    };
    let had = run("true").ok().never_says("warning").json()["isolation"].clone();
    assert_eq!(had["memory_bytes"], 1 << 30);
    // Each holds its block for as long as nobody reads the rest, and all end when one does.
    let hold =
        |megabytes: u32| format!("{{ dd if=/dev/zero bs={megabytes}M count=1; kill -9 $$; }} | sleep 60");
    for script in [
        format!("{0} & {0} & wait", hold(600)),
        format!("head -c 500000000 /dev/zero >/dev/shm/file; {} & wait", hold(700)),
    ] {
        assert_eq!(run(&script).exits(137).json()["out_of_memory"], true);
    }

    // Neither address space nor pages that processes share count more than they take.
    project.compile(
        "share",
        r#"
        #include <string.h>
        #include <sys/mman.h>
        #include <sys/wait.h>
        #include <unistd.h>
        int main(void) {
            int status, failed = 0;
            memset(mmap(0, 8L << 30, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0), 1, 300 << 20);
            for (int i = 0; i < 5; i++) if (!fork()) return sleep(1);
            while (wait(&status) > 0) failed |= status;
            return failed;
        }"#,
    );
    project.tmpl("run app --size 1x1 --mount share:/opt/share -- /opt/share").ok();
}

#[test]
fn a_size_is_cut_to_the_host_and_recorded() {
    let project = Project::with_app("size = '4096x4096'");
    project.tmpl("build app").ok();
    let receipt = project.tmpl("show app --json").ok().json();
    assert_eq!(receipt["size"], "4096x4096");
    let had = &receipt["steps"][0]["isolation"];
    // Without a cgroup for the processor, no size has its cores recorded.
    let small = project.tmpl("run app --size 1x1 --json -- true").ok().json();
    let cores = std::thread::available_parallelism().unwrap().get() as u64;
    assert_eq!(had["cores"].as_u64(), small["isolation"]["cores"].as_u64().map(|_| cores));
    let host = rustix::system::sysinfo();
    let memory = had["memory_bytes"].as_u64().unwrap();
    assert!(0 < memory && memory <= host.totalram * u64::from(host.mem_unit), "{had}");
}

#[test]
fn nothing_outlives_an_interrupted_or_killed_build() {
    for (number, ending) in [Signal::INT, Signal::TERM, Signal::KILL].into_iter().enumerate() {
        let project = Project::new();
        let daemon = format!("sleep 7{}{number}", std::process::id());
        project.app(&format!(
            "[[step]]\nname = 'daemon'\nrun = 'setsid {daemon} & sleep 0.2; echo \"under\" way; wait'"
        ));
        let mut build = project.spawn("build app --verbose");
        wait_for_line(build.stderr.as_mut().unwrap(), "under way");
        wait_until("the daemon runs", || leftovers::processes_with(&daemon).len() == 1);
        let cgroups = leftovers::cgroups(&project);
        assert!(!geteuid().is_root() || !cgroups.is_empty());

        signal(&build, ending);
        if build.wait().unwrap().code() != Some(130) {
            assert_eq!(ending, Signal::KILL);
            wait_until("the next run has swept up", || {
                project.tmpl("ps").ok().stdout.is_empty() && leftovers::machines(&project).is_empty()
            });
        }
        assert_eq!(leftovers::processes_with(&daemon), [""; 0]);
        assert!(cgroups.iter().all(|cgroup| !cgroup.exists()));
        leftovers::assert_none(&project);
    }
}

#[test]
fn a_secret_is_in_no_argument_list() {
    let mut project =
        Project::with_app("[[step]]\nrun = 'echo \"under\" way; sleep 600'\nsecrets = ['TOKEN']");
    let secret = format!("secret-of-{}", project.name());
    project.set_env("TOKEN", &secret);
    let mut build = project.spawn("build app --verbose");
    wait_for_line(build.stderr.as_mut().unwrap(), "under way");
    let seen = leftovers::processes_with(&secret);
    signal(&build, Signal::INT);
    build.wait().unwrap();
    assert_eq!(seen, [""; 0]);
}

#[test]
fn a_deleted_file_stays_deleted_and_a_lower_folder_can_be_renamed() {
    for project in [Project::new(), Project::new().for_ordinary_user()] {
        project.app(
            "step = [{ run = 'mkdir -p /opt/a /opt/b; touch /opt/a/old /opt/b/kept /opt/gone; chown 1234:99 /opt/b/kept' },
                     { run = 'rm -r /opt/a /opt/gone; mkdir /opt/a; mv /opt/b /opt/c' }]",
        );
        project.tmpl("build app").ok();
        assert_eq!(
            project.in_fork("find /opt | sort; stat -c %u:%g /opt/c/kept"),
            "/opt\n/opt/a\n/opt/c\n/opt/c/kept\n1234:99\n"
        );
    }
}

/// As systemd-resolved and Docker have it. All of this runs in a mount namespace of its own.
#[test]
fn a_resolver_on_the_hosts_loopback_answers_a_guest() {
    let address = format!("127.53.{}.{}", std::process::id() / 250 % 250, std::process::id() % 250 + 1);
    let resolver = std::net::UdpSocket::bind((address.as_str(), 53)).unwrap();
    std::thread::spawn(move || {
        let mut question = [0; 512];
        while let Ok((length, asker)) = resolver.recv_from(&mut question) {
            let header = [question[0], question[1], 0x81, 0x80, 0, 1, 0, 1, 0, 0, 0, 0];
            let record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 9, 0, 4, 192, 0, 2, 77];
            resolver.send_to(&[&header, &question[12..length], &record].concat(), asker).unwrap();
        }
    });
    let project = built(Project::new());
    project.write("resolv.conf", format!("nameserver {address}\n"));
    let ask = "mount --bind resolv.conf /etc/resolv.conf && tmpl run app --network --json -- nslookup -type=a name.test";
    let output = project.program("unshare").args(["--mount", "sh", "-c", ask]).output().unwrap();
    Output::from(output).ok().says("192.0.2.77").says("\"network\": \"pasta\"");
}
