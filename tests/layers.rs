//! The rules of docs/architecture.md that Cargo cannot keep by itself. It refuses only a cycle.

use std::collections::BTreeSet;
use std::path::Path;

/// The lowest first.
const CRATES: [&str; 12] = [
    "base",
    "sys",
    "agent",
    "archive",
    "agent-program",
    "trace",
    "model",
    "backend",
    "fetch",
    "linux",
    "drivers",
    "engine",
];

/// Those that a crate is built with on any system. Its tests may use more.
fn dependencies(name: &str) -> BTreeSet<String> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("crates/{name}/Cargo.toml"));
    let manifest: toml::Table = std::fs::read_to_string(path).unwrap().parse().unwrap();
    let targets = manifest.get("target").into_iter().flat_map(|all| all.as_table().unwrap().values());
    let tables = targets.filter_map(|target| target.get("dependencies")).chain(manifest.get("dependencies"));
    tables.flat_map(|table| table.as_table().unwrap().keys().cloned()).collect()
}

#[test]
fn a_crate_uses_only_those_below_it() {
    let folders = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/crates")).unwrap();
    let found: BTreeSet<_> =
        folders.map(|folder| folder.unwrap().file_name().into_string().unwrap()).collect();
    assert_eq!(found, CRATES.map(String::from).into());
    for (position, name) in CRATES.into_iter().enumerate() {
        for used in dependencies(name).iter().filter_map(|used| used.strip_prefix("tmpl-")) {
            assert!(CRATES[..position].contains(&used), "{name} uses {used}");
        }
    }
}

#[test]
fn the_engine_uses_no_backend() {
    assert!(dependencies("engine").is_disjoint(&["tmpl-linux", "tmpl-drivers"].map(String::from).into()));
}

#[test]
fn planning_has_no_async_runtime_no_flag_parser_and_no_network() {
    for name in ["base", "trace", "model"] {
        for used in dependencies(name) {
            let heavy = [
                "tokio",
                "futures",
                "clap",
                "reqwest",
                "hyper",
                "rustls",
                "tmpl-sys",
                "tmpl-agent",
                "tmpl-archive",
            ];
            assert!(!heavy.iter().any(|start| used.starts_with(start)), "{name} uses {used}");
        }
    }
}
