//! The `android` template's own scripts, on the stand-in SDK of `tests/android-sdk`.

use serde_json::json;

use crate::support::{Output, Project};

const TIMEOUT: &str = "env = { ANDROID_EMULATOR_WAIT_TIME_BEFORE_KILL = \"180\" }";

/// For a story that does not need all three devices.
fn with_devices(count: usize) -> Project {
    let project = Project::shipped_on_linux();
    let path = "guest-scripts/android/devices.json";
    let devices: Vec<serde_json::Value> = serde_json::from_str(&project.read(path)).unwrap();
    project.write(path, json!(devices[..count]).to_string());
    project
}

fn build(project: &Project, name: &str) -> Output {
    project.tmpl(&format!("build {name} --size 4x8 --accept android-sdk"))
}

#[test]
fn android_is_withheld_with_every_reason_before_anything_is_downloaded() {
    let project = Project::shipped();
    let google = project.mirror_google(&[]);
    // No machine is this large, so one reason is there on all of them.
    project.replace("templates/android.toml", "\"4x8\"", "\"64x4096\"");
    let refusal = project.tmpl("build android").exits(2);
    let refusal = refusal.says("`android-sdk` has not been accepted").says("--accept android-sdk");
    let refusal = refusal.says("it needs 64x4096");
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    let virtualises = cpuinfo.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm"));
    if cfg!(target_arch = "x86_64") && !virtualises {
        refusal.says("it needs KVM").says("nested virtualisation");
    }
    project.tmpl("build android --accept android-sdk").exits(2).never_says("has not been accepted");
    assert_eq!(project.status("android")["state"], "withheld");
    assert_eq!(google.requests().len(), 0);
}

#[test]
#[ignore = "run by scripts/test-templates"]
fn three_devices_are_saved_and_start_in_the_forks_that_they_fit() {
    let mut project = Project::shipped_on_linux();
    let _google = project.android_on_stand_in("android", &[]);
    project.set_env("TMPL_ACCEPT", "android-sdk");
    project.tmpl("build android --size 4x8 --audit").ok();
    assert_eq!(
        project.tmpl("resolve android --json").ok().json()["facts"]["android"]["sizes"],
        json!({ "4x8": ["pixel_8", "pixel_fold", "pixel_tablet"] })
    );

    project.assert_each_device_was_proved("android");
    project.assert_forks_are_strangers("android", "test ! -e /home/box/.emulator_console_auth_token");

    project.bash("android --size 2x4", "avd list").ok().says("too large for 2x4");
    let refusal = project.bash("android --size 2x4", "avd start pixel_fold").exits(1);
    refusal.says("pixel_fold needs a fork of 4x8").says("this one is 2x4").says("--size 4x8");
    let both = "avd start pixel_8; avd start pixel_fold";
    let refusal = project.bash("android", both).exits(1).says("pixel_fold and pixel_8 need 12 GiB together");
    refusal.says("`avd stop pixel_8`").says("--size 4x12");
    project.bash("android", "avd start pixel_9").exits(1).says("the devices are pixel_8 pixel_fold");
    project.bash("android", "avd screenshot x.png").exits(1).says("pixel_8 is not running");
    let fold = format!("{both}; avd screenshot fold.png pixel_fold; file fold.png");
    project.bash("android --size 4x12", &fold).ok().says("2208 x 1840");
    let browse =
        "avd start; adb shell cmd wifi list-networks; adb shell am start com.android.chrome; avd stop";
    project.bash("android", browse).ok().says("AndroidWifi").says("saved and stopped");

    // Both stores of the Android ID are a fork's own, and stay so across a stop.
    let ids = || {
        let script = "ids() {
            avd start >/dev/null
            adb shell settings get secure android_id
            adb shell su 0 cat /data/system/users/0/settings_ssaid.xml; echo
        }; ids; avd stop; ids";
        let output = project.bash("android", script).ok();
        let lines: Vec<_> = output.stdout.lines().map(String::from).collect();
        assert_eq!(lines[..2], lines[2..], "{output}");
        lines
    };
    let (one, other) = (ids(), ids());
    assert!(one[0] != other[0] && one[1] != other[1], "{one:?} {other:?}");

    let broken = "rm ~/.android/avd/pixel_8.avd/snapshots/default_boot/textures.bin; avd start";
    project.bash("android", broken).exits(1).says("missing snapshot files").says("avd start --cold pixel_8");
    project
        .bash("android", &format!("{broken} --cold; avd stop; avd start"))
        .ok()
        .says("from its snapshot in");

    let header = "guest-scripts/android/recorder/recorder.h";
    assert_eq!(project.moved_by(header, "SECOND 10", "SECOND 12"), ["android"]);
    assert_eq!(project.status("android")["state"], "stale");
    assert_eq!(project.status("linux")["state"], "current");
    project.tmpl("why android").ok().says(header);
    assert_eq!(build(&project, "android").ok().steps_run(), ["screen recorder", "the avd command"]);
}

#[test]
#[ignore = "run by scripts/test-templates"]
fn a_slow_save_is_refused_at_a_short_timeout_and_passes_at_the_shipped_one() {
    let project = with_devices(1);
    let _google = project.android_on_stand_in("slow", &["slow_save"]);
    let short = TIMEOUT.replace("180", "2");
    project.replace("templates/slow.toml", TIMEOUT, &short);
    let refusal = build(&project, "slow").exits(1).says("the save of pixel_8 was cut short");
    refusal.says("guest-scripts/android/lib/emulator.sh:").says("guest-scripts/android/devices.sh:");

    project.replace("templates/slow.toml", &short, TIMEOUT);
    build(&project, "slow").ok();
    // A stop in a fork has the same time, even for a caller with no environment.
    let stop = "env -i /opt/android/bin/avd start; avd stop; cat /tmp/avd/pixel_8/log";
    project.bash("slow", stop).ok().says("180 seconds to shutdown").says("saved and stopped");
}

#[test]
#[ignore = "run by scripts/test-templates"]
fn an_emulator_that_outlives_its_timeout_by_30_s_is_ended() {
    let project = with_devices(1);
    let _google = project.android_on_stand_in("hung", &["hang"]);
    project.replace("templates/hung.toml", TIMEOUT, &TIMEOUT.replace("180", "1"));
    build(&project, "hung").exits(1).says("still there 31 s after it was told to stop");
}

#[test]
#[ignore = "run by scripts/test-templates"]
fn a_device_that_would_not_start_from_its_snapshot_fails_the_build() {
    let project = with_devices(1);
    for (fault, words) in [
        ("untagged_disk", "its disk encryptionkey.img.qcow2 is not"),
        ("dirty", "is marked dirty"),
        ("silent_cold_boot", "booted cold instead of from its snapshot"),
        ("failed_load", "Emulator will delete existing snapshot and exit"),
        ("declined_save", "the emulator did not save pixel_8"),
        ("no_kvm", "cannot use KVM: /dev/kvm is not found"),
        ("no_space", "Not enough space to create userdata partition"),
        ("no_package_xml", "\"emulator\" package must be installed"),
    ] {
        let _google = project.android_on_stand_in("faulty", &[fault]);
        let refusal = build(&project, "faulty").exits(1).says(words);
        assert!(refusal.stderr.contains("error: guest-scripts/android/"), "no line is named: {refusal}");
        project.tmpl("resolve faulty").exits(2).never_says("\"build\"");
    }
}

#[test]
#[ignore = "run by scripts/test-templates"]
fn a_device_that_starts_only_in_the_build_fails_the_checks() {
    let project = with_devices(2);
    let _google = project.android_on_stand_in("faulty", &["fold_lost_in_forks"]);
    build(&project, "faulty").exits(1).says("pixel_fold did not start from its snapshot");
    project.tmpl("resolve faulty").exits(2);
}

#[test]
#[ignore = "run by scripts/test-templates"]
fn the_emulators_lesser_faults_do_no_harm() {
    let project = with_devices(1);
    let faults = ["console_refuses", "file_backed", "live_lock", "late_services", "lingering_child"];
    let _google = project.android_on_stand_in("rough", &faults);
    // As if a child template had left a lock.
    let lock =
        "[[step]]\nuser = 'box'\nrun = 'printf 1 >/home/box/.android/avd/pixel_8.avd/multiinstance.lock'";
    project.write("templates/rough.toml", project.read("templates/rough.toml") + lock);
    build(&project, "rough").ok();
    let script = r#"
        test ! -e ~/.android/avd/pixel_8.avd/multiinstance.lock
        printf 1 >~/.android/avd/pixel_8.avd/snapshot.lock.lock
        mkdir /tmp/shut; cd /tmp/shut; chmod 0 .
        avd start | cat &
        avd start; wait $!
        pgrep -fc '^crashpad_handler'
        avd stop
        while pgrep -f '^crashpad_handler' >/dev/null; do ((SECONDS < 300)); sleep 0.1; done
    "#;
    let output = project.bash("rough", script).ok();
    assert_eq!(output.stdout, "emulator-5554\nemulator-5554\n1\n", "{output}");
}
