//! What this machine has for running guests: the programs, and KVM or else emulation.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tmpl_backend::timeout::within;
use tmpl_backend::{Obstacle, Requirements};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::target::{Arch, Size};
use tmpl_linux::local::host;
use tokio::process::Command;

use super::process::{disk_full, quote};

/// Roughly what emulation costs a step that starts many programs.
const EMULATED_SLOWDOWN: u32 = 10;
/// A tool may be converting a whole disk.
const TOOL_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub struct Tool {
    pub name: &'static str,
    package: &'static str,
}

pub const QEMU: Tool = Tool { name: "qemu-system-x86_64", package: "qemu-system-x86" };
pub const QEMU_IMG: Tool = Tool { name: "qemu-img", package: "qemu-utils" };
pub const MKE2FS: Tool = Tool { name: "mke2fs", package: "e2fsprogs" };
pub const DUMPE2FS: Tool = Tool { name: "dumpe2fs", package: "e2fsprogs" };
pub const TOOLS: [Tool; 3] = [QEMU, QEMU_IMG, MKE2FS];

impl Tool {
    pub fn find(self) -> Result<PathBuf> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        // An ordinary user's PATH lacks these.
        let folders = std::env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
        let path = std::env::join_paths(folders.filter(|folder| folder.is_absolute())).ok();
        which::which_in(self.name, path, "/").map_err(|_| {
            Error::usage(format!("{} is not installed", self.name))
                .hint(format!("install it: `sudo apt-get install {}`", self.package))
        })
    }

    /// Returns what it printed. It is killed if this is dropped.
    pub async fn run<S: AsRef<OsStr>>(
        self,
        folder: &Path,
        arguments: impl IntoIterator<Item = S>,
    ) -> Result<String> {
        let mut command = Command::new(self.find()?);
        command
            .args(arguments)
            .current_dir(folder)
            .env("LC_ALL", "C")
            .stdin(Stdio::null())
            .kill_on_drop(true);
        // Ctrl-C is for tmpl.
        let run =
            async { command.process_group(0).output().await.context(|| format!("cannot run {}", self.name)) };
        let late = |limit| {
            Error::failed(format!("{} timed out after {limit}", self.name))
                .hint("set TMPL_HOME to a folder on a faster disk")
        };
        let output = within(TOOL_TIMEOUT, run, late).await?;
        match String::from_utf8_lossy(&output.stderr) {
            _ if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            said if said.contains("No space left on device") => Err(disk_full(folder)),
            said => Err(quote(Error::failed(format!("{} failed", self.name)), &said)),
        }
    }
}

/// Why guests are emulated, if they are.
pub fn emulation() -> Option<Obstacle> {
    let Obstacle { problem, remedy } = tmpl_linux::kvm::prove().err()?;
    Some(Obstacle { problem: problem.trim_start_matches("it needs KVM, and ").to_owned(), remedy })
}

pub fn slowdown() -> u32 {
    emulation().map_or(1, |_| EMULATED_SLOWDOWN)
}

/// Names the processor that a guest sees, which a memory snapshot cannot be moved from.
pub fn processor() -> String {
    let all = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let first = all.lines().take_while(|line| !line.is_empty());
    first.filter(|line| line.starts_with("model") || line.starts_with("flags")).collect()
}

/// The cores and MiB that a guest of this size gets. The host keeps a quarter of its memory.
pub fn share(size: Size) -> (u32, u64) {
    (size.cores.min(host::cores()), (size.bytes() >> 20).min((host::memory_bytes() >> 28) * 192))
}

pub fn obstacles(need: &Requirements, arch: Arch) -> Vec<Obstacle> {
    let mut found = host::obstacles(need);
    let mut add = |problem: String, remedy: String| found.push(Obstacle { problem, remedy });
    if [Arch::HOST, arch] != [Arch::Amd64; 2] {
        add("the qemu backend runs only amd64, and only on amd64".into(), "use `--backend local`".into());
    }
    for missing in TOOLS.into_iter().filter_map(|tool| tool.find().err()) {
        add(missing.to_string(), missing.report().hints.concat());
    }
    let nested =
        |module| std::fs::read(format!("/sys/module/{module}/parameters/nested")).unwrap_or_default();
    let nests =
        || ["kvm_intel", "kvm_amd"].into_iter().any(|module| matches!(nested(module)[..], [b'Y' | b'1', ..]));
    if need.kvm && emulation().is_none() && !nests() {
        add(
            "it needs KVM, and this host does not pass that on to its guests".into(),
            "load kvm_intel or kvm_amd with `nested=1`".into(),
        );
    }
    found
}
