//! A read-only FUSE view of a job's real project folder. Each request is first put to the session, which completes that
//! folder as need be. The overlay above takes the job's writes, and asks for each name only once.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fuser::{
    AccessFlags, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo,
    LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyOpen, Request,
};
use tmpl_agent::Failure;
use tmpl_model::reads::Access;
use tmpl_trace::tree::ProjectPath;

use super::calls::Effect;
use super::intent::{is_for, operand_naming};
use super::session::Session;

const FOREVER: Duration = Duration::from_secs(u32::MAX as u64);

pub struct FileSystem(Mutex<State>);

struct State {
    session: Session,
    /// By inode number, less one. Only what the project has gets one, so none is ever forgotten.
    nodes: Vec<Node>,
    numbers: HashMap<ProjectPath, INodeNo>,
}

struct Node {
    path: ProjectPath,
    /// A file that has been opened has nothing more to teach, and the kernel may keep it.
    is_opened: bool,
    /// A folder's, once it has been listed.
    entries: Option<Vec<(INodeNo, FileType)>>,
}

impl FileSystem {
    pub fn new(session: Session) -> Self {
        let mut state = State { session, nodes: Vec::new(), numbers: HashMap::new() };
        state.number(&ProjectPath::root());
        Self(Mutex::new(state))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn number(&mut self, path: &ProjectPath) -> INodeNo {
        *self.numbers.entry(path.clone()).or_insert_with(|| {
            self.nodes.push(Node { path: path.clone(), is_opened: false, entries: None });
            INodeNo(self.nodes.len() as u64)
        })
    }

    fn peek(&self, number: INodeNo) -> &Node {
        &self.nodes[number.0 as usize - 1]
    }

    fn node(&mut self, number: INodeNo) -> &mut Node {
        &mut self.nodes[number.0 as usize - 1]
    }

    /// A fault ends the job, which must not go on as if the file were missing.
    fn ask(&mut self, request: &Request, path: &ProjectPath, access: Access) -> io::Result<()> {
        self.session.touch(request.pid() as i32, path, access).map_err(|error| {
            self.session.channel.fail(Failure::new(format!("cannot give the machine `{path}`: {error}")));
            io::Error::other(error)
        })
    }

    fn attributes(&mut self, path: &ProjectPath) -> io::Result<FileAttr> {
        let found = self.session.guest.metadata(path)?;
        let time = found.modified()?;
        Ok(FileAttr {
            ino: self.number(path),
            size: found.len(),
            blocks: found.blocks(),
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind: kind(&found),
            perm: found.mode() as u16 & 0o7777,
            nlink: 1,
            uid: found.uid(),
            gid: found.gid(),
            rdev: 0,
            blksize: found.blksize() as u32,
            flags: 0,
        })
    }

    fn look_up(&mut self, request: &Request, parent: INodeNo, name: &OsStr) -> io::Result<FileAttr> {
        let path = self.node(parent).path.child(name.to_str().ok_or(io::ErrorKind::NotFound)?);
        // The kernel does not say what a name is looked up for. The call that is waiting does.
        let access = match operand_naming(request, name) {
            None => Access::Examines,
            Some((operand, text)) => {
                let is_last = text.rsplit(|&byte| byte == b'/').next() == Some(name.as_bytes());
                match operand.effect {
                    _ if !is_last || operand.wants_folder => {
                        self.on_the_way(request, &path, &text, is_last)?
                    }
                    Effect::Plain(access @ (Access::Replaces | Access::Runs)) => access,
                    // It may be about to be made, which needs its folder.
                    Effect::Updates => self.examine(request, parent).map(|_| Access::Examines)?,
                    _ => Access::Examines,
                }
            }
        };
        self.ask(request, &path, access)?;
        self.attributes(&path)
    }

    /// What a call sees of `path` if it takes that for a folder. `text` is the call's whole path.
    fn on_the_way(
        &mut self,
        request: &Request,
        path: &ProjectPath,
        text: &[u8],
        is_last: bool,
    ) -> io::Result<Access> {
        self.ask(request, path, Access::Passes)?;
        // Nothing that is read beyond a `..` implies the folder before it.
        let is_needed = is_last || text.split(|&byte| byte == b'/').any(|name| name == b"..");
        Ok(match self.session.guest.metadata(path) {
            Ok(found) if found.is_file() || (found.is_dir() && !is_needed) => Access::Passes,
            _ => Access::Examines,
        })
    }

    /// The kernel may keep the attributes of what another look would tell nothing more about.
    fn lifetime(&self, number: INodeNo) -> &'static Duration {
        let Node { path, is_opened, .. } = self.peek(number);
        if *is_opened || self.session.has_heard(path, Access::Examines) { &FOREVER } else { &Duration::ZERO }
    }

    fn examine(&mut self, request: &Request, number: INodeNo) -> io::Result<FileAttr> {
        let path = self.node(number).path.clone();
        // The overlay examines what it is about to replace, and the folders above that.
        if !self.session.has_heard(&path, Access::Examines) && !is_for(request, Access::Replaces) {
            self.ask(request, &path, Access::Examines)?;
        }
        self.attributes(&path)
    }

    fn entries(&mut self, request: &Request, number: INodeNo) -> io::Result<Vec<(INodeNo, FileType)>> {
        let folder = self.node(number).path.clone();
        self.ask(request, &folder, Access::Lists)?;
        if let Some(entries) = self.node(number).entries.take() {
            return Ok(entries);
        }
        let children = self.session.guest.children(&folder)?.into_iter();
        children.map(|path| Ok((self.number(&path), kind(&self.session.guest.metadata(&path)?)))).collect()
    }
}

impl Filesystem for FileSystem {
    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let mut state = self.state();
        match state.look_up(request, parent, name) {
            Ok(found) => reply.entry_with_ttls(state.lifetime(found.ino), &FOREVER, &found, Generation(0)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => reply.error(Errno::ENOENT),
            Err(error) => reply.error(error.into()),
        }
    }

    fn getattr(&self, request: &Request, number: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let mut state = self.state();
        match state.examine(request, number) {
            Ok(attributes) => reply.attr(state.lifetime(number), &attributes),
            Err(error) => reply.error(error.into()),
        }
    }

    /// Also for `chdir`. The overlay has already checked the permissions.
    fn access(&self, request: &Request, number: INodeNo, _: AccessFlags, reply: ReplyEmpty) {
        match self.state().examine(request, number) {
            Ok(_) => reply.ok(),
            Err(error) => reply.error(error.into()),
        }
    }

    fn readlink(&self, request: &Request, number: INodeNo, reply: ReplyData) {
        let mut state = self.state();
        let path = state.node(number).path.clone();
        match state.ask(request, &path, Access::Examines).and_then(|()| state.session.guest.target(&path)) {
            Ok(target) => reply.data(&target),
            Err(error) => reply.error(error.into()),
        }
    }

    fn open(&self, request: &Request, number: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        let mut state = self.state();
        let (path, is_opened) = (state.node(number).path.clone(), state.node(number).is_opened);
        if is_opened {
            return reply.opened(FileHandle(0), FopenFlags::FOPEN_KEEP_CACHE);
        }
        // The overlay opens a file that it is about to empty, to copy its flags.
        if is_for(request, Access::Replaces) {
            return reply.opened(FileHandle(0), FopenFlags::empty());
        }
        let access = if is_for(request, Access::Runs) { Access::Runs } else { Access::Reads };
        match state.ask(request, &path, access) {
            Ok(()) => {
                state.node(number).is_opened = true;
                reply.opened(FileHandle(0), FopenFlags::empty());
            }
            Err(error) => reply.error(error.into()),
        }
    }

    fn read(
        &self,
        _: &Request,
        number: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let (mut state, mut bytes) = (self.state(), vec![0; size as usize]);
        let path = state.node(number).path.clone();
        match state.session.guest.open_file(&path).and_then(|file| file.read_at(&mut bytes, offset)) {
            Ok(length) => reply.data(&bytes[..length]),
            Err(error) => reply.error(error.into()),
        }
    }

    fn opendir(&self, _: &Request, number: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let state = self.state();
        let is_known = state.session.has_heard(&state.peek(number).path, Access::Lists);
        let kept = FopenFlags::FOPEN_CACHE_DIR | FopenFlags::FOPEN_KEEP_CACHE;
        reply.opened(FileHandle(0), if is_known { kept } else { FopenFlags::empty() });
    }

    fn readdir(
        &self,
        request: &Request,
        number: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let mut state = self.state();
        let entries = match state.entries(request, number) {
            Ok(entries) => entries,
            Err(error) => return reply.error(error.into()),
        };
        let dots = [".", ".."].map(|name| (number, FileType::Directory, name));
        let named = entries.iter().map(|&(child, kind)| (child, kind, state.peek(child).path.name()));
        for (next, (child, kind, name)) in (1..).zip(dots.into_iter().chain(named)).skip(offset as usize) {
            if reply.add(child, next, kind, name) {
                break;
            }
        }
        state.node(number).entries = Some(entries);
        reply.ok();
    }
}

fn kind(found: &Metadata) -> FileType {
    FileType::from_std(found.file_type()).unwrap_or(FileType::RegularFile)
}
