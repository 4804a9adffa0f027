//! The scripts that tmpl itself puts in a guest. They need only a POSIX shell and its usual tools.
//! Each is hashed into the steps that use it: a change to its code makes users' templates stale.

pub mod boat;
pub mod qemu;
pub mod secrets;

use std::time::Duration;

use tmpl_base::digest::Digest;

use crate::project::Env;

/// Holds a job's scripts and inputs while it runs, and is gone afterwards.
pub const STAGE: &str = "/tmpl";
pub const EVIDENCE: &str = "/tmpl/evidence";
/// In a fork: the host's certificates and apt's settings.
pub const LENT: &str = "/run/tmpl-host";
/// In there, once they have come: the variables that `start` gets for them.
pub const LENT_ENV: &str = "env";
/// Where the seal puts `ENTER`.
pub const ENTRYPOINT: &str = "/etc/tmpl/enter";
/// For tmpl's own short commands in a guest, which must not hang a build.
pub const INTERNAL_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct Script {
    pub name: &'static str,
    pub text: &'static str,
}

macro_rules! script {
    ($name:literal) => {
        Script { name: $name, text: include_str!($name) }
    };
}

pub const APT_METHOD: Script = script!("apt-method.sh");
pub const APT_POLICY: Script = script!("apt-policy.sh");
pub const APT_SIGNATURES: Script = script!("apt-signatures.sh");
pub const BOOT: Script = script!("boot.sh");
pub const BOOTSTRAP: Script = script!("bootstrap.sh");
pub const CLOCK: Script = script!("clock.sh");
pub const ENTER: Script = script!("enter.sh");
pub const FAILED: Script = script!("failed.sh");
pub const INHERIT: Script = script!("inherit.sh");
pub const LEND: Script = script!("lend.sh");
pub const LINES: Script = script!("lines.bash");
pub const PACKAGES: Script = script!("packages.sh");
pub const PLACE: Script = script!("place.sh");
pub const PREPARE: Script = script!("prepare.sh");
pub const RUN: Script = script!("run.sh");
pub const SEAL: Script = script!("seal.sh");
pub const TIDY: Script = script!("tidy.sh");

impl Script {
    /// Leaves out comment lines, so that rewording one rebuilds nothing.
    pub fn digest(&self) -> Digest {
        let code = self.text.lines().filter(|line| !line.trim_start().starts_with("# "));
        Digest::of_fields(code)
    }

    /// Runs it from its text, so that it needs no file.
    pub fn argv<S: Into<String>>(&self, args: impl IntoIterator<Item = S>) -> Vec<String> {
        let start = ["/bin/sh", "-c", self.text, self.name].map(String::from);
        start.into_iter().chain(args.into_iter().map(Into::into)).collect()
    }
}

/// The environment of a base that gives none.
pub fn plain_env() -> Env {
    Env::from([("PATH".into(), "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin".into())])
}

/// One word for a POSIX shell. The spelling ends up in builds, so it must not vary with a crate's version.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
