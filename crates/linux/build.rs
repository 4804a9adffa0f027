//! Compiles `agent-program` into a static Linux program, for each architecture whose standard library is installed.

use std::error::Error;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Writes `agent-CPU` to `OUT_DIR`, empty where there is none, and names its contents in `AGENT_CPU`.
fn main() -> Result<(), Box<dyn Error>> {
    for path in
        ["../agent", "../agent-program", "../archive", "../base/src/error.rs", "../sys", "../../Cargo.lock"]
    {
        println!("cargo::rerun-if-changed={path}");
    }
    let (out, rustlib) = (
        PathBuf::from(env::var("OUT_DIR")?),
        print(&env::var("RUSTC")?, &["--print", "sysroot"]).join("lib/rustlib"),
    );
    // `rustup target add` changes this.
    if rustlib.join("components").exists() {
        println!("cargo::rerun-if-changed={}", rustlib.join("components").display());
    }
    for cpu in ["x86_64", "aarch64"] {
        let (musl, own) = (format!("{cpu}-unknown-linux-musl"), env::var("TARGET")?);
        let linker = env::var("RUSTC_LINKER").unwrap_or("cc".into());
        let is_own = own.starts_with(cpu) && own.contains("-linux-");
        let program = if is_own && (own == musl || has_static_glibc(&linker)) {
            compile(&out, &own, &format!("-Clinker={linker}"))?
        } else if rustlib.join(&musl).exists() {
            compile(&out, &musl, "-Clinker=rust-lld")?
        } else {
            if own.starts_with(cpu) {
                println!(
                    "cargo::warning=for the docker and boat backends, first run `rustup target add {musl}`"
                );
            }
            Vec::new()
        };
        let mut hasher = DefaultHasher::new();
        hasher.write(&program);
        println!("cargo::rustc-env=AGENT_{cpu}={:016x}", hasher.finish());
        fs::write(out.join(format!("agent-{cpu}")), program)?;
    }
    Ok(())
}

/// Before 2.34, a static glibc resolves names by loading the guest's own libraries.
fn has_static_glibc(linker: &str) -> bool {
    let is_native = env::var("TARGET") == env::var("HOST") && env::var("RUSTC_LINKER").is_err();
    let version = print("getconf", &["GNU_LIBC_VERSION"]);
    let minor =
        version.to_str().and_then(|said| said.strip_prefix("glibc 2.")?.split('.').next()?.parse().ok());
    print(linker, &["-print-file-name=libc.a"]).is_absolute()
        && minor.filter(|_| is_native).is_none_or(|minor: u32| minor >= 34)
}

/// A path that a tool prints. Empty if it cannot be run.
fn print(tool: &str, arguments: &[&str]) -> PathBuf {
    let printed = Command::new(tool).args(arguments).output().map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&printed).trim().into()
}

fn compile(out: &Path, target: &str, linker: &str) -> Result<Vec<u8>, Box<dyn Error>> {
    // Beside the profiles' folders, so that they share one.
    let folder =
        out.ancestors().nth(4).filter(|_| out.ancestors().nth(2).is_some_and(|it| it.ends_with("build")));
    let folder = folder.unwrap_or(out).join("agent");
    let mut cargo = Command::new(env::var("CARGO")?);
    // Not `--offline`: `cargo install` without `--locked` has fetched other versions than the lock's, and not all of
    // the workspace's index. Cargo uses the network only for what it lacks.
    cargo.args(["build", "--quiet", "--locked", "--profile=agent", "--target", target]);
    cargo.args(["--manifest-path", "../agent-program/Cargo.toml", "--target-dir"]).arg(&folder);
    cargo.env("CARGO_ENCODED_RUSTFLAGS", format!("-Ctarget-feature=+crt-static\x1f{linker}"));
    cargo.env("CARGO_BUILD_BUILD_DIR", &folder).env_remove("RUSTC_WORKSPACE_WRAPPER");
    if !cargo.status()?.success() {
        return Err(format!("cannot compile the guest agent for {target}").into());
    }
    Ok(fs::read(folder.join(target).join("agent/tmpl-agent"))?)
}
