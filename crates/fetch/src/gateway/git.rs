//! git's smart HTTP, which reads by POST.

use std::io::Read;

use flate2::read::GzDecoder;
use reqwest::Url;
use tmpl_base::digest::Digest;

const MAX_REQUEST: u64 = 16 << 20;
/// The lines that decide which objects are sent. The others name the client, and what it could decode.
const DECIDING: [&str; 8] =
    ["command=", "want", "have ", "deepen", "shallow ", "filter ", "ref-prefix ", "done"];

/// What stands for a POST's body in a lock, if that request only reads.
pub fn reading(url: &Url, body: &[u8], is_gzip: bool) -> Option<String> {
    let mut plain = Vec::new();
    if is_gzip {
        GzDecoder::new(body).take(MAX_REQUEST).read_to_end(&mut plain).ok()?;
    }
    let body = if is_gzip { &plain } else { body };
    if url.path().ends_with("/objects/batch") {
        let request: serde_json::Value = serde_json::from_slice(body).ok()?;
        let mut objects: Vec<_> =
            request["objects"].as_array()?.iter().map(|it| it["oid"].to_string()).collect();
        objects.sort();
        return (request["operation"] == "download")
            .then(|| format!("lfs:{}", Digest::of_fields(objects).short()));
    }
    url.path().ends_with("/git-upload-pack").then_some(())?;
    let lines = packet_lines(body)?;
    let deciding = lines.iter().filter(|line| DECIDING.iter().any(|start| line.starts_with(start)));
    let words = deciding.flat_map(|line| line.split_whitespace().take(2));
    let command = if lines.iter().any(|line| line.starts_with("command=ls-refs")) { "refs" } else { "pack" };
    Some(format!("{command}:{}", Digest::of_fields(words).short()))
}

/// Each has four hex digits before it, which count themselves too. A count below four marks a break.
fn packet_lines(mut body: &[u8]) -> Option<Vec<&str>> {
    let mut lines = Vec::new();
    while let Some(count) = body.first_chunk::<4>() {
        let length = usize::from_str_radix(str::from_utf8(count).ok()?, 16).ok()?.max(4);
        lines.push(str::from_utf8(body.get(4..length)?).ok()?);
        body = &body[length..];
    }
    Some(lines)
}
