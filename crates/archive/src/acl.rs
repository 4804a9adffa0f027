//! ACLs as `tar --acls` writes them, which is as text, turned into the attributes that Linux keeps them in.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read};

use crate::headers::Parser;
use crate::read_tar::At;
use crate::{Entry, Reader, decompress};

const VERSION: u32 = 2;
const NOBODY: u32 = u32::MAX;
const MAX_ACCOUNTS: u64 = 1 << 20;

/// The text may name users and groups, whose numbers are in the archive's own `/etc`.
#[derive(Default)]
pub struct Accounts {
    archive: Option<File>,
    /// By whether it is a group's, and its name.
    ids: HashMap<(bool, String), u32>,
}

impl Accounts {
    pub fn of(archive: File) -> Self {
        Self { archive: Some(archive), ids: HashMap::new() }
    }

    /// Adds the ACLs of the entry that `parser` last gave. The error ends a sentence about the entry.
    pub fn add_acls(&mut self, entry: &mut Entry, parser: &Parser) -> Result<(), String> {
        for kind in ["access", "default"] {
            let name = format!("system.posix_acl_{kind}");
            if let Some(text) = parser.record(&format!("SCHILY.acl.{kind}")).filter(|text| !text.is_empty())
                && entry.xattrs.iter().all(|(has, _)| *has != name)
            {
                entry.xattrs.push((name, self.encode(&String::from_utf8_lossy(text))?));
            }
        }
        Ok(())
    }

    fn encode(&mut self, text: &str) -> Result<Vec<u8>, String> {
        let mut rules = Vec::new();
        let lines = text.split(['\n', ',']).filter_map(|line| line.split('#').next()).map(str::trim);
        for line in lines.filter(|line| !line.is_empty()) {
            let (tag, id, rights): (u16, _, _) = match line.split(':').collect::<Vec<_>>()[..] {
                ["user", "", rights] => (0x01, NOBODY, rights),
                ["group", "", rights] => (0x04, NOBODY, rights),
                // star and libarchive add the number.
                ["user", who, rights] | ["user", _, rights, who] => (0x02, self.id(false, who)?, rights),
                ["group", who, rights] | ["group", _, rights, who] => (0x08, self.id(true, who)?, rights),
                ["mask", .., rights] => (0x10, NOBODY, rights),
                ["other", .., rights] => (0x20, NOBODY, rights),
                _ => return Err(format!("has the ACL `{line}`, which Linux does not know")),
            };
            let bits =
                ['r', 'w', 'x'].iter().fold(0_u16, |bits, &it| bits << 1 | u16::from(rights.contains(it)));
            rules.push((tag, id, bits));
        }
        rules.sort_unstable();
        let bytes = |(tag, id, bits): (u16, u32, u16)| {
            [&tag.to_le_bytes()[..], &bits.to_le_bytes(), &id.to_le_bytes()].concat()
        };
        Ok(VERSION.to_le_bytes().into_iter().chain(rules.into_iter().flat_map(bytes)).collect())
    }

    fn id(&mut self, is_group: bool, who: &str) -> Result<u32, String> {
        if let Ok(id) = who.parse() {
            return Ok(id);
        }
        if let Some(archive) = self.archive.take() {
            self.read(&archive).map_err(|error| format!("has an ACL whose users cannot be read: {error}"))?;
        }
        self.ids.get(&(is_group, who.to_owned())).copied().ok_or_else(|| {
            format!(
                "has an ACL for `{who}`, whom the archive's /etc lacks; `tar --xattrs` keeps ACLs by number"
            )
        })
    }

    fn read(&mut self, file: &File) -> io::Result<()> {
        let mut tar = Reader::new(decompress(BufReader::with_capacity(1 << 16, At { file, offset: 0 }))?);
        while let Some(Entry { name, .. }) = tar.next_entry()? {
            let is_group = match name.strip_prefix(b"./").unwrap_or(&name) {
                b"etc/passwd" => false,
                b"etc/group" => true,
                _ => continue,
            };
            let mut text = Vec::new();
            tar.by_ref().take(MAX_ACCOUNTS).read_to_end(&mut text)?;
            self.ids.extend(String::from_utf8_lossy(&text).lines().filter_map(|line| {
                let mut fields = line.split(':');
                Some(((is_group, fields.next()?.to_owned()), fields.nth(1)?.parse().ok()?))
            }));
        }
        Ok(())
    }
}
