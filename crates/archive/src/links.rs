//! Where an archive's names really lead, given the symbolic links that it has made so far.

use std::collections::HashMap;

/// As the kernel's.
const MAX_HOPS: usize = 40;
const MAX_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Links {
    targets: HashMap<Box<[u8]>, Box<[u8]>>,
    bytes: usize,
}

impl Links {
    pub fn target(&self, path: &[u8]) -> Option<&[u8]> {
        self.targets.get(path).map(AsRef::as_ref)
    }

    pub fn insert(&mut self, path: &[u8], target: &[u8]) -> Result<(), String> {
        self.bytes += path.len() + target.len() + 96;
        if self.bytes > MAX_BYTES {
            return Err(format!("passes the limit of {} MiB of symbolic links", MAX_BYTES >> 20));
        }
        self.targets.insert(path.into(), target.into());
        Ok(())
    }

    pub fn remove(&mut self, path: &[u8]) {
        self.targets.remove(path);
    }

    /// The path that `parts` name, with no link among its folders, nor at its end if `to_the_end`.
    pub fn resolve(&self, parts: &[&[u8]], to_the_end: bool) -> Result<Vec<u8>, String> {
        let mut pending: Vec<&[u8]> = parts.iter().rev().copied().collect();
        let mut path = Vec::new();
        let (mut hops, mut last_link) = (0, String::new());
        let leaves = |link: &str| format!("goes through the link {link}, which leaves the target");
        let parent = |path: &[u8]| path.iter().rposition(|&byte| byte == b'/').unwrap_or(0);
        while let Some(part) = pending.pop() {
            if part == b".." {
                if path.is_empty() {
                    return Err(leaves(&last_link));
                }
                path.truncate(parent(&path));
                continue;
            }
            if !path.is_empty() {
                path.push(b'/');
            }
            path.extend(part);
            let Some(target) = self.target(&path).filter(|_| to_the_end || !pending.is_empty()) else {
                continue;
            };
            last_link =
                format!("`{}` -> `{}`", String::from_utf8_lossy(&path), String::from_utf8_lossy(target));
            hops += 1;
            if hops > MAX_HOPS {
                return Err(format!("goes through the link {last_link}, which loops"));
            }
            if target.starts_with(b"/") {
                return Err(leaves(&last_link));
            }
            path.truncate(parent(&path));
            pending.extend(target.rsplit(|&byte| byte == b'/').filter(|part| !matches!(*part, b"" | b".")));
        }
        Ok(path)
    }
}
