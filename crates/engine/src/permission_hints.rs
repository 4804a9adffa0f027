//! Tells when a command failed because the sandbox refused it. The kernel's answer looks like any other lack of
//! permission, or is a bare signal, so programs blame the user.

use std::sync::LazyLock;

use regex::Regex;
use tmpl_backend::Exit;
use tmpl_model::receipt::Isolation;

/// How a shell reports SIGSYS.
const BAD_SYSTEM_CALL: Exit = Exit::Code(128 + 31);
const WHOLE_MACHINE: &str = "use `--backend qemu` or `--backend boat`, whose guests are whole machines";

static DENIED: LazyLock<Regex> =
    LazyLock::new(|| pattern("permission denied|not permitted|no permission|must be superuser"));
static MOUNT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(^|[\s(]|bin/)(u?mount(ing)?|pivot_root)\b"));
static NAMESPACE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(^|[\s(]|bin/)(unshare|nsenter|setns|namespaces?)\b"));

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?i){text}")).expect("a constant")
}

/// What the sandbox refused and the next move, judged by a command's end and the last of its output.
pub fn sandbox_refusal(isolation: &Isolation, exit: Exit, output: &str) -> Option<String> {
    let sandboxed = isolation.protections.iter().any(|name| name == "dropped-capabilities");
    if !sandboxed || !matches!(exit, Exit::Code(1..) | Exit::TimedOut) {
        return None;
    }
    if isolation.runtime.starts_with("namespaces")
        && (exit == BAD_SYSTEM_CALL || output.contains("Bad system call"))
    {
        return Some(
            "the sandbox refused a 32-bit program; use a 64-bit one, or `--backend docker` or `--backend qemu`".into(),
        );
    }
    let denied = |what: &Regex| output.lines().any(|line| DENIED.is_match(line) && what.is_match(line));
    if denied(&NAMESPACE) {
        Some(format!(
            "the sandbox refused a new namespace, as `unshare` makes, which even root cannot have; {WHOLE_MACHINE}"
        ))
    } else {
        denied(&MOUNT)
            .then(|| format!("the sandbox refused `mount`, which even root cannot use; {WHOLE_MACHINE}"))
    }
}
