//! A build's bill of materials in CycloneDX 1.5, from receipts alone.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tmpl_base::digest::Digest;
use tmpl_model::fetches;
use tmpl_model::receipt::Receipt;

use super::package_url::{Package, package_at};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'~').remove(b':');

/// `ancestors` add what was downloaded or fetched before this template's own steps.
pub fn sbom(receipt: &Receipt, ancestors: &[Receipt]) -> Value {
    // As the seal found it: the package manager's kind, then os-release's ID and VERSION_ID.
    let system = receipt.facts.get("system").and_then(Value::as_str).unwrap_or_default();
    let [kind, id, version] = [0, 1, 2].map(|position| system.split(' ').nth(position).unwrap_or_default());

    let mut components = Vec::new();
    if !id.is_empty() {
        components
            .push(json!({ "type": "operating-system", "bom-ref": "system", "name": id, "version": version }));
    }
    for (name, release) in &receipt.packages {
        let (name, foreign) =
            name.split_once(':').map_or((&name[..], None), |(name, arch)| (name, Some(arch)));
        let mut purl = match id {
            "" => format!("pkg:generic/{}@{}", escape(name), escape(release)),
            id => format!("pkg:{kind}/{}/{}@{}", escape(id), escape(name), escape(release)),
        };
        let arch = foreign.map(|arch| format!("arch={}", escape(arch)));
        let distro = (!version.is_empty()).then(|| format!("distro={}-{}", escape(id), escape(version)));
        for (mark, qualifier) in ['?', '&'].into_iter().zip(arch.into_iter().chain(distro)) {
            purl = format!("{purl}{mark}{qualifier}");
        }
        components.push(
            json!({ "type": "library", "bom-ref": purl, "name": name, "version": release, "purl": purl }),
        );
    }
    let steps = ancestors.iter().chain([receipt]).flat_map(|receipt| &receipt.manifest.steps);
    for (number, step) in steps.enumerate() {
        if let Some((sha256, to)) = step.fields.get("download").zip(step.fields.get("to")) {
            let (id, hashes) =
                (format!("download-{number}"), [json!({ "alg": "SHA-256", "content": sha256 })]);
            components.push(json!({ "type": "file", "bom-ref": id, "name": to, "hashes": hashes }));
        }
    }

    let sections = ancestors.iter().chain([receipt]).flat_map(|receipt| &receipt.manifest.steps);
    let files: BTreeSet<_> = sections.flat_map(fetches::files).collect();
    components.extend(files.iter().enumerate().map(|(number, (url, sha256))| fetched(number, url, sha256)));
    let known = [
        ("tmpl:fingerprint", receipt.fingerprint.to_string()),
        ("tmpl:backend", receipt.backend.to_string()),
        ("tmpl:arch", receipt.arch.to_string()),
        ("tmpl:pinned", receipt.unpinned.is_empty().to_string()),
    ];
    let unpinned = receipt.unpinned.iter().map(|what| ("tmpl:unpinned", what.clone()));
    let properties =
        known.into_iter().chain(unpinned).map(|(name, value)| json!({ "name": name, "value": value }));
    let contents: Vec<_> = components.iter().map(|component| &component["bom-ref"]).collect();
    json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "serialNumber": serial(receipt),
        "version": 1,
        "metadata": {
            "timestamp": receipt.created,
            "tools": { "components": [{ "type": "application", "name": "tmpl" }] },
            "component": {
                "type": "container",
                "bom-ref": "template",
                "group": receipt.project,
                "name": receipt.template,
                "version": receipt.build,
                "properties": properties.collect::<Vec<_>>(),
            },
        },
        "dependencies": [{ "ref": "template", "dependsOn": contents }],
        "components": components,
    })
}

fn fetched(number: usize, url: &str, sha256: &Digest) -> Value {
    let address = url.split('?').next().unwrap_or_default();
    let mut component = json!({
        "type": "file",
        "bom-ref": format!("fetch-{number}"),
        "name": address.rsplit('/').find(|name| !name.is_empty()),
        "hashes": [{ "alg": "SHA-256", "content": sha256 }],
        "externalReferences": [{ "type": "distribution", "url": url }],
    });
    if let Some(Package { name, version, purl }) = package_at(address) {
        (component["type"], component["name"]) = ("library".into(), name.into());
        (component["version"], component["purl"]) = (version.into(), purl.into());
    }
    component
}

pub(super) fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// A UUID that is the same for each export of a build.
fn serial(receipt: &Receipt) -> String {
    let hex = Digest::of_fields([receipt.fingerprint.to_string(), receipt.build.to_string()]).to_string();
    format!("urn:uuid:{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30])
}
