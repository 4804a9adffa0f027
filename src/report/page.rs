//! A build as one HTML page that needs no other file, and that can neither run nor fetch anything.

use std::fs::File;
use std::io::Read;
use std::path::{Component, Path};

use base64::prelude::{BASE64_STANDARD, Engine};
use indicatif::HumanBytes;
use serde_json::{Value, json};
use tmpl_base::error::{Context, Result};
use tmpl_base::fs::if_present;
use tmpl_base::ui::seconds;
use tmpl_model::receipt::{Proof, Receipt};

use super::{check_logs, markup};

/// Of all evidence together. What does not fit is only named.
const EMBEDDED_BYTES: u64 = 32 << 20;
const TEXT_BYTES: usize = 64 << 10;

/// What `show` has worded already.
pub struct Summary<'a> {
    pub standing: &'a str,
    pub description: &'a str,
    pub facts: Vec<(&'static str, String)>,
    pub history: Value,
}

/// `folder` has the build's logs and evidence, if this machine ran its checks.
pub fn html(receipt: &Receipt, summary: &Summary, folder: &Path) -> Result<String> {
    let longest = receipt.steps.iter().map(|step| step.seconds).fold(0.001, f64::max);
    let steps = receipt.steps.iter().map(|step| {
        let share = (100.0 * step.seconds / longest).ceil() as u32;
        json!({ "name": step.name, "time": time(step.seconds), "cached": step.cached, "share": share })
    });
    // Each verification replaces the files of the one before.
    let proofs =
        receipt.proofs.iter().rev().enumerate().map(|(age, it)| proof(it, (age == 0).then_some(folder)));
    let facts = json!({
        "name": receipt.template,
        "build": receipt.build,
        "standing": summary.standing,
        "description": summary.description,
        "facts": summary.facts,
        "proofs": proofs.collect::<Result<Vec<_>>>()?,
        "steps": steps.collect::<Vec<_>>(),
        "packages": receipt.packages.iter().collect::<Vec<_>>(),
        "history": summary.history,
    });
    let mut jinja = minijinja::Environment::new();
    let syntax = minijinja::syntax::SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
    jinja.set_syntax(syntax.context(|| "cannot make the page")?);
    jinja.set_undefined_behavior(minijinja::UndefinedBehavior::Strict);
    // Every value that the page prints passes through here.
    jinja.set_formatter(|out, _, value| Ok(out.write_str(&markup(&value.to_string()))?));
    let page = jinja.render_str(include_str!("page.html"), minijinja::value::Serde(facts));
    page.map(|page| page + "\n").context(|| "cannot make the page")
}

fn proof(proof: &Proof, folder: Option<&Path>) -> Result<Value> {
    let declared: Vec<_> = proof.manifest.iter().map(|check| check.name.as_str()).collect();
    let logs = folder.map(|folder| check_logs(folder, &declared, &proof.checks)).transpose()?;
    let (mut logs, mut room) = (logs.into_iter().flatten(), EMBEDDED_BYTES);
    let mut checks = Vec::new();
    for check in &proof.checks {
        let files = check.evidence.iter().map(|file| evidence(folder, Path::new(file), &mut room));
        checks.push(json!({
            "name": check.name,
            "passed": check.passed,
            "time": time(check.seconds),
            "failure": check.failure,
            "log": logs.next(),
            "evidence": files.collect::<Result<Vec<_>>>()?,
        }));
    }
    Ok(
        json!({ "passed": proof.passed, "size": proof.size, "time": format!("{:.0}", proof.time), "checks": checks }),
    )
}

fn evidence(folder: Option<&Path>, file: &Path, room: &mut u64) -> Result<Value> {
    let name = file.iter().skip(2).collect::<std::path::PathBuf>();
    let shown =
        |kind: &str, body: &str| Ok(json!({ "name": name.to_string_lossy(), "kind": kind, "body": body }));
    let doing = || format!("cannot read {}", file.display());
    // The receipt may come from another machine, and must not choose which of this one's files are shown.
    let folder = folder.filter(|_| file.components().all(|part| matches!(part, Component::Normal(_))));
    let opened = folder.map(|folder| if_present(File::open(folder.join(file)))).transpose().context(doing)?;
    let Some(mut opened) = opened.flatten() else { return shown("note", "not kept on this machine") };
    let size = opened.metadata().context(doing)?.len();
    let mut bytes = Vec::new();
    if size <= *room {
        opened.read_to_end(&mut bytes).context(doing)?;
    }
    let (kind, body) = match (picture(&bytes), str::from_utf8(&bytes)) {
        (Some(format), _) => {
            ("picture", format!("data:image/{format};base64,{}", BASE64_STANDARD.encode(&bytes)))
        }
        (_, Ok(text)) if (1..=TEXT_BYTES).contains(&text.len()) && !text.contains('\0') => {
            ("text", text.to_owned())
        }
        _ => return shown("note", &HumanBytes(size).to_string()),
    };
    *room -= size;
    shown(kind, &body)
}

/// By content, whatever the name. SVG is markup, and is shown as text.
fn picture(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("png"),
        [0xff, 0xd8, 0xff, ..] => Some("jpeg"),
        [b'G', b'I', b'F', b'8', ..] => Some("gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("webp"),
        _ => None,
    }
}

pub fn time(time: f64) -> String {
    seconds(std::time::Duration::try_from_secs_f64(time).unwrap_or_default())
}
