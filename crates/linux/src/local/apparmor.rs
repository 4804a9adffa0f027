//! Since 23.10, Ubuntu lets an ordinary user make a user namespace, but gives no capability in it unless the
//! program has an AppArmor profile that allows that. Each later call then fails with a bare "not permitted".

use std::fs;

use rustix::process::Pid;
use tmpl_base::error::{Error, Result};

const SETTING: &str = "kernel.apparmor_restrict_unprivileged_userns";
/// What the kernel moves the namespace's first process to.
const PROFILE: &str = "unprivileged_userns";

/// For the first process of a new user namespace.
pub fn refuse_restricted(pid: Pid) -> Result<()> {
    let label = fs::read_to_string(format!("/proc/{}/attr/apparmor/current", pid.as_raw_pid()));
    match label.is_ok_and(|label| label.contains(PROFILE) && !label.contains("(complain)")) {
        true => Err(restriction()),
        false => Ok(()),
    }
}

/// Where that profile is not loaded, the namespace itself is refused.
pub fn is_restricting() -> bool {
    fs::read(format!("/proc/sys/{}", SETTING.replace('.', "/"))).is_ok_and(|value| value == b"1\n")
}

pub fn restriction() -> Error {
    let error = Error::usage("AppArmor keeps this user's programs from using user namespaces");
    let all = format!("all programs until the next boot: `sudo sysctl {SETTING}=0`");
    // A profile's path is a pattern, in quotes within quotes.
    let is_plain = |path: &String| path.chars().all(|c| c.is_alphanumeric() || "/._-+ ".contains(c));
    let binary = std::env::current_exe().ok().and_then(|path| path.into_os_string().into_string().ok());
    match binary.filter(is_plain) {
        Some(binary) => error
            .hint(format!(
                "allow tmpl: `echo 'abi <abi/4.0>, profile tmpl \"{binary}\" flags=(unconfined) {{ userns, }}' \
                 | sudo tee /etc/apparmor.d/tmpl && sudo apparmor_parser -r /etc/apparmor.d/tmpl`"
            ))
            .hint(format!("or allow {all}")),
        None => error.hint(format!("allow {all}")),
    }
}
