//! A build is proved at a size only if its checks were held to it.

use serde_json::{Value, json};

use super::build;
use crate::support::Project;

#[test]
fn a_size_that_was_not_enforced_is_not_proved() {
    let project = Project::new();
    let build = build(&project, "good");
    let sizes = || project.tmpl("resolve app --json").ok().json()["sizes"].clone();
    assert_eq!(sizes(), json!(["2x4"]));
    // As a tmpl wrote it that had no limit to set.
    let file = format!("local/builds/{}/{}/app/{build}.json", project.name(), crate::support::ARCH);
    let mut receipt: Value =
        serde_json::from_slice(&std::fs::read(project.home.join(&file)).unwrap()).unwrap();
    for check in receipt["proofs"][0]["checks"].as_array_mut().unwrap() {
        check["isolation"]["memory_bytes"] = Value::Null;
    }
    std::fs::write(project.home.join(file), receipt.to_string()).unwrap();
    assert_eq!(sizes(), json!([]));
    project.tmpl("show app").ok().says("with no limit");
    project.tmpl("status --check").exits(1).says("not yet proved at size 2x4");
    assert_eq!(project.tmpl("build").ok().says("verified").steps_run(), [""; 0]);
    assert_eq!(sizes(), json!(["2x4"]));
}

#[test]
fn with_no_cgroup_a_check_is_held_to_its_size_however_it_takes_memory() {
    let project = Project::new().for_ordinary_user();
    project.compile(
        "hog",
        r#"
        #define _GNU_SOURCE
        #include <pthread.h>
        #include <stdlib.h>
        #include <string.h>
        #include <sys/mman.h>
        #include <sys/shm.h>
        #include <unistd.h>
        #define PART (100L << 20)
        static char zeros[PART], how;
        static void *fill(void *unused) {
            int memfd = memfd_create("hog", 0);
            for (int i = 0; i < 12; i++) {
                if (how == 'm' && write(memfd, zeros, PART) != PART) exit(2);
                if (how == 's') shmdt(memset(shmat(shmget(IPC_PRIVATE, PART, 0600), 0, 0), 1, PART));
                if (how == 't') memset(mmap(0, PART, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, PART);
            }
            exit(sleep(20));
        }
        int main(int count, char **words) {
            pthread_t thread;
            how = *words[1];
            pthread_create(&thread, 0, fill, 0);
            if (how == 't') pthread_exit(0);
            pause();
        }"#,
    );
    for how in ["memfd", "segments", "thread"] {
        project.app(&format!("size = '1x1'\ncheck = [{{ run = '$TMPL_SRC/hog {how}' }}]"));
        project.tmpl("build").exits(1).says("memory");
    }
}
