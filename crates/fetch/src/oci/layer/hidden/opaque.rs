//! Writes a whiteout for each name that an opaque folder hides. fuse-overlayfs 1.10 forgets that a folder is
//! opaque once something beside it is renamed, and it never forgets a whiteout.

use std::collections::HashSet;
use std::io;
use std::ops::Range;

use tmpl_archive::join;

use crate::oci::layer::{Cut, Entry, Flat, Kind, OPAQUE, WHITEOUT, parts, split};

impl Flat {
    /// For the layer that was added last, whose entries are `listed` and whose markers took away `hidden`.
    /// Each whiteout goes where a sorted walk has it, so that the layer is the same when it is packed again.
    pub(in crate::oci::layer) fn spell_out(
        &self,
        listed: &[(Vec<u8>, Range<u64>)],
        mut hidden: Vec<Vec<u8>>,
    ) -> io::Result<Vec<Cut>> {
        let (mut cuts, mut others) = (Vec::new(), Vec::new());
        for (name, span) in listed {
            match split(name) {
                (_, OPAQUE) => cuts.push(Cut { span: span.clone(), filling: Vec::new() }),
                (folder, last) => {
                    others.push((join(folder, last.strip_prefix(WHITEOUT).unwrap_or(last)), span.start))
                }
            }
        }
        let named: HashSet<_> = others.iter().map(|(name, _)| name).collect();
        hidden.retain(|name| {
            let folder = split(name).0;
            let is_in_folder = folder.is_empty() || matches!(self.kind(folder), Some(Kind::Folder));
            is_in_folder && !named.contains(name) && !self.names.contains_key(name)
        });
        hidden.sort_by(|a, b| parts(a).cmp(parts(b)));

        let (mut others, end) = (others.iter().peekable(), listed.last().map_or(0, |(_, span)| span.end));
        for name in hidden {
            while others.next_if(|(other, _)| parts(other).lt(parts(&name))).is_some() {}
            let at = others.peek().map_or(end, |(_, start)| *start);
            let ((folder, last), mut filling) = (split(&name), tar::Builder::new(Vec::new()));
            let whiteout = Entry::plain(join(folder, &[WHITEOUT, last].concat()), Kind::file(0), 0o644);
            whiteout.append(&mut filling, io::empty())?;
            cuts.push(Cut { span: at..at, filling: filling.get_ref().clone() });
        }
        Ok(cuts)
    }
}
