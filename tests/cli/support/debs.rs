//! Debian packages for the test archive, made by the real `dpkg-deb`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The host's own apt, dpkg and shell with their libraries, and busybox for the rest: a base that
/// installs in a moment and needs no mirror.
const TOOLS: &str = r#"
    mkdir -p bin etc/apt/apt.conf.d etc/apt/preferences.d root tmp run proc sys dev var/log/apt \
        var/cache/apt/archives/partial var/lib/apt/lists/partial var/lib/dpkg/info var/lib/dpkg/updates
    chmod 1777 tmp
    printf 'root:x:0:0::/root:/bin/sh\n_apt:x:42:65534::/:/bin/false\n' >etc/passwd
    printf 'root:x:0:\nnogroup:x:65534:\n' >etc/group
    for name in sh apt-get apt-config apt-key dpkg dpkg-deb dpkg-query dpkg-split gpgv sqv perl tar busybox; do
        command -v "$name" || true
    done >../programs
    ls /usr/lib/apt/methods/* >>../programs
    xargs ldd <../programs 2>/dev/null | grep -o '[[:space:]]/[^ ]*' | sort -u >../libraries
    for file in $(cat ../programs ../libraries) /usr/share/dpkg/*table; do
        case $file in /usr/*) copy=.$file ;; *) copy=./usr$file ;; esac
        mkdir -p "${copy%/*}"
        cp -L "$file" "$copy"
    done
    cp -RL --parents /usr/lib/*/perl-base .
    # In /bin, as in packages from before /usr was merged.
    for name in $(busybox --list); do
        [ -e "usr/bin/$name" ] || ln -s busybox "bin/$name"
    done
    printf '#!/bin/sh\n' >usr/bin/ldconfig
    chmod +x usr/bin/ldconfig
"#;

#[derive(Clone)]
pub struct Deb {
    pub file: PathBuf,
    /// Its fields, without the closing blank line.
    pub control: String,
}

impl Deb {
    /// `fill` is a shell script, run in the package's root.
    pub fn build(folder: &Path, name: &str, version: &str, fields: &str, fill: &str) -> Self {
        let control = format!(
            "Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: none\nDescription: a test\n{fields}"
        );
        let root = folder.join(format!("{name}-{version}"));
        fs::create_dir_all(root.join("DEBIAN")).unwrap();
        fs::write(root.join("DEBIAN/control"), &control).unwrap();
        let file = format!("{name}_{version}_all.deb");
        let compression = if fill == TOOLS { "none" } else { "xz" };
        shell(&root, &format!("{fill}\ndpkg-deb --root-owner-group -Z{compression} --build . '../{file}'"));
        Self { file: folder.join(file), control }
    }

    pub fn apt(folder: &Path, fields: &str) -> Self {
        Self::build(folder, "apt", "1", fields, TOOLS)
    }
}

/// Returns what the script printed.
#[track_caller]
pub fn shell(folder: &Path, script: &str) -> String {
    let script = format!("umask 022\n{script}");
    let output = Command::new("sh").args(["-ec", &script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
