//! Follows a paused call's path as the kernel is about to, and visits whatever of the project lies on the way.

use std::fs::File;
use std::io::{self, Read};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, openat2, readlink};
use rustix::io::Errno;
use tmpl_model::reads::Access;
use tmpl_sys::PausedCall;

use super::caller;
use super::calls::{Effect, Operand};
use super::session::Session;

/// The kernel's own limits.
const MAX_LINKS: usize = 40;
const MAX_INTERPRETERS: usize = 4;

pub struct Resolver<'a> {
    pub session: &'a mut Session,
    pub call: &'a PausedCall,
    /// Whether any process has changed its root, so that each one's has to be looked up.
    pub has_chroots: bool,
}

impl Resolver<'_> {
    pub fn operand(&mut self, operand: Operand) -> io::Result<()> {
        let path = match operand.path {
            Some(address) => caller::path(self.call, address)?,
            None => Some(Vec::new()),
        };
        let Some(path) = path else { return Ok(()) };
        let mut reached = self.path(&path, operand)?;
        // The kernel opens a script's interpreter with no call of its own.
        for _ in 0..if operand.effect == Effect::Plain(Access::Runs) { MAX_INTERPRETERS } else { 0 } {
            let Some(interpreter) = reached.as_deref().and_then(interpreter) else { break };
            reached = self.path(&interpreter, Operand { start: libc::AT_FDCWD, follows: true, ..operand })?;
        }
        Ok(())
    }

    /// Returns where it leads, if that may exist.
    fn path(&mut self, path: &[u8], operand: Operand) -> io::Result<Option<Vec<u8>>> {
        let is_absolute = path.starts_with(b"/");
        let start = match is_absolute && !operand.is_rooted {
            true => Some(Vec::new()),
            false => caller::start(self.call, operand.start)?,
        };
        let Some(mut start) = start else { return Ok(None) };
        let mut root = match (operand.is_rooted, self.has_chroots) {
            (true, _) => start.clone(),
            (false, true) => caller::link(self.call, "root")?,
            (false, false) => Vec::new(),
        };
        // So that a name can be added to either with a slash.
        [&mut start, &mut root].into_iter().for_each(|folder| _ = folder.pop_if(|byte| *byte == b'/'));
        let start = if is_absolute { root.clone() } else { start };
        let whole = [&start, &b"/"[..], path.strip_prefix(b"/").unwrap_or(path)].concat();
        if root.is_empty() && operand.effect != Effect::Moves && self.stays_outside(&whole, operand.follows) {
            return Ok(Some(whole));
        }
        self.walk(&root, start, path, operand)
    }

    /// Nearly every call is settled here, with one of the watch's own.
    fn stays_outside(&self, path: &[u8], follows: bool) -> bool {
        let flags = OFlags::PATH | OFlags::CLOEXEC | if follows { OFlags::empty() } else { OFlags::NOFOLLOW };
        !self.session.is_named_in(path)
            && !matches!(
                openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS),
                Err(Errno::LOOP)
            )
    }

    fn walk(
        &mut self,
        root: &[u8],
        mut at: Vec<u8>,
        path: &[u8],
        operand: Operand,
    ) -> io::Result<Option<Vec<u8>>> {
        let is_in_folder = path.ends_with(b"/") || path.ends_with(b"/.");
        let follows = operand.follows || is_in_folder;
        let (mut pending, mut links) = (Vec::from_iter(names(path).rev()), 0);
        while let Some(name) = pending.pop() {
            let folder = at.len();
            if name == b".." {
                // Nothing that is read below it implies this folder.
                self.session.visit(self.call.thread, &at, Effect::Plain(Access::Examines))?;
                if at != root {
                    at.truncate(at.iter().rposition(|&byte| byte == b'/').unwrap_or(0));
                }
                continue;
            }
            let is_own = at.ends_with(b"/proc") && matches!(&name[..], b"self" | b"thread-self");
            at.push(b'/');
            at.extend(if is_own { self.call.thread.to_string().into_bytes() } else { name });
            if pending.is_empty() && !follows {
                break;
            }
            self.session.visit(self.call.thread, &at, Effect::Plain(Access::Passes))?;
            match readlink(&at[..], Vec::new()) {
                Ok(target) if links < MAX_LINKS => {
                    links += 1;
                    match target.as_bytes().starts_with(b"/") {
                        // The kernel words its own links from this process's root.
                        true if at.starts_with(b"/proc/") => at.clear(),
                        true => at = root.to_vec(),
                        false => at.truncate(folder),
                    }
                    pending.extend(names(target.as_bytes()).rev());
                }
                Err(Errno::INVAL) => {}
                Err(Errno::NOENT) if pending.is_empty() => {}
                Err(Errno::NOENT) => {
                    pending.reverse();
                    return self.session.miss(self.call.thread, &at, &pending, operand.effect).map(|()| None);
                }
                _ => return Ok(None),
            }
        }
        // A glob such as `*/*` tries each file as a folder.
        if (is_in_folder || operand.wants_folder) && is_file(&at) {
            return Ok(None);
        }
        self.session.visit(self.call.thread, &at, operand.effect)?;
        Ok(Some(at))
    }
}

fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = Vec<u8>> {
    path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b".")).map(Vec::from)
}

fn is_file(path: &[u8]) -> bool {
    rustix::fs::stat(path).is_ok_and(|found| FileType::from_raw_mode(found.st_mode).is_file())
}

/// What the shebang of the file at `path` names.
fn interpreter(path: &[u8]) -> Option<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut file = File::from(is_file(path).then(|| rustix::fs::open(path, flags, Mode::empty()).ok())??);
    let mut head = [0; 256];
    let length = file.read(&mut head).ok()?;
    let line = head[..length].strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty()).map(Vec::from)
}
