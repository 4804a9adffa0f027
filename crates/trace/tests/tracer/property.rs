//! Random scripts, run in real shells. The trace must hold every file that they open, and where every
//! branch is decided it must hold nothing else. `TRACE_SEEDS=FROM..TO` tries other seeds.

use std::fs;
use std::ops::Range;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::generator::{COINS, Recipe, WORDS, generate};
use crate::opened::opened_by;
use crate::support::Kit;

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("TRACE_SEEDS") else { return 0..40 };
    let (from, to) = range.split_once("..").expect("TRACE_SEEDS is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

fn fault(recipe: Recipe, shell: &str) -> Option<String> {
    let (kit, coins) = (Kit::empty(), TempDir::new().unwrap());
    let scripts = generate(&kit, recipe);
    let (root, outside) = (kit.root().to_owned(), coins.path().display());
    let mount = root.display();
    let kit = kit.with(&format!("--mount {mount} --env COINS={outside} --env SH={shell} --env u=a"));
    let traced = kit.trace("main.sh");
    let complain = |what: String| Some(format!("{recipe:?} in {shell}: {what}\n{}{scripts}", traced.stderr));
    if traced.code != 0 {
        return complain("the trace failed".into());
    }

    let mut random = fastrand::Rng::with_seed(recipe.seed);
    for _ in 0..if recipe.undecided { 4 } else { 1 } {
        let faces: Vec<&str> = (0..COINS).map(|_| WORDS[random.usize(..WORDS.len())]).collect();
        faces.iter().zip(0..).for_each(|(face, coin)| fs::write(format!("{outside}/{coin}"), face).unwrap());
        let mut command = Command::new(shell);
        command.arg(root.join("main.sh")).current_dir(&root).stdin(Stdio::null()).env_clear();
        command.env("TMPL_SRC", &root).env("COINS", coins.path()).envs([("SH", shell), ("u", "a")]);
        let (opened, output) = opened_by(command.env("PATH", "/usr/bin:/bin"), &root);

        let (inputs, errors) = (traced.files(), String::from_utf8_lossy(&output.stderr));
        let missed: Vec<_> = opened.difference(&inputs).collect();
        let needless: Vec<_> = inputs.difference(&opened).filter(|_| !recipe.undecided).collect();
        if !missed.is_empty() || !needless.is_empty() || errors.to_lowercase().contains("syntax error") {
            return complain(format!("with {faces:?}, missed {missed:?}, needless {needless:?}\n{errors}"));
        }
    }
    None
}

fn holds(shell: &str, undecided: bool) {
    let recipes = seeds().map(|seed| Recipe { seed, bash: shell == "bash", undecided });
    let faults: Vec<String> = recipes.filter_map(|recipe| fault(recipe, shell)).collect();
    if let Some(shortest) = faults.iter().min_by_key(|fault| fault.len()) {
        panic!("{} seeds fail. The shortest:\n{shortest}", faults.len());
    }
}

#[test]
fn a_decided_trace_equals_what_bash_opens() {
    holds("bash", false);
}

#[test]
fn a_decided_trace_equals_what_dash_opens() {
    holds("dash", false);
}

#[test]
fn an_undecided_trace_contains_what_bash_opens() {
    holds("bash", true);
}

#[test]
fn an_undecided_trace_contains_what_dash_opens() {
    holds("dash", true);
}
