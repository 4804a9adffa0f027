//! The watch over one job. It puts each new use of a project path to tmpl, and lets the call go on once the path is
//! as the project has it.

use std::collections::HashMap;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;

use tmpl_agent::Reply;
use tmpl_model::reads::{Access, Answer, Placeholder, Program, Question};
use tmpl_trace::tree::ProjectPath;

use super::caller;
use super::calls::Effect;
use super::placeholders::Placeholders;
use crate::local::channel::Channel;

pub struct Session {
    pub channel: Channel,
    pub guest: Placeholders,
    paths: HashMap<ProjectPath, Known>,
}

#[derive(Clone, Copy, Default)]
struct Known {
    kind: Kind,
    /// A bit for each access by each kind of program that tmpl has heard of.
    asked: u32,
    /// It is a folder in which a name that is not known is absent, and of no interest.
    is_listed: bool,
    is_written: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Kind {
    /// From the project. The job may have made it.
    #[default]
    Absent,
    /// A file that has only its name so far.
    Empty,
    Present,
}

impl Session {
    pub fn new(channel: Channel, guest: Placeholders) -> Self {
        let root = Known { kind: Kind::Present, ..Known::default() };
        Self { channel, guest, paths: HashMap::from([(ProjectPath::root(), root)]) }
    }

    /// A thread is about to use `path`, whose folders it has passed.
    pub fn touch(&mut self, thread: i32, path: &ProjectPath, access: Access) -> io::Result<()> {
        if self.is_of_interest(path) { self.ask(thread, path, access) } else { Ok(()) }
    }

    /// Whether no program's use of that kind could tell tmpl more.
    pub fn has_heard(&self, path: &ProjectPath, access: Access) -> bool {
        self.paths.get(path).is_some_and(|known| known.asked & bit(access, Program::Other) != 0)
    }

    /// Without a link on the way, a path from the root cannot get into the project unless this holds.
    pub fn is_named_in(&self, path: &[u8]) -> bool {
        let name = self.guest.mount.file_name().unwrap_or_default().as_bytes();
        path.split(|&byte| byte == b'/').any(|other| other == name)
    }

    /// `place` has no link in its folders, and each of those has been visited.
    pub fn visit(&mut self, thread: i32, place: &[u8], effect: Effect) -> io::Result<()> {
        let mount = self.guest.mount.as_os_str().as_bytes();
        let is_above = mount.strip_prefix(place).is_some_and(|rest| rest.starts_with(b"/"));
        let path =
            if is_above && effect == Effect::Moves { Some(ProjectPath::root()) } else { self.inside(place) };
        let Some(path) = path.filter(|path| self.is_of_interest(path)) else { return Ok(()) };
        match effect {
            Effect::Plain(access) => self.ask(thread, &path, access),
            Effect::Updates => {
                [Access::Reads, Access::Replaces].into_iter().try_for_each(|it| self.ask(thread, &path, it))
            }
            Effect::Moves => self.take_whole(thread, path),
        }
    }

    /// The call wants what is at `rest` below `place`, and the guest has nothing at `place`.
    pub fn miss(&mut self, thread: i32, place: &[u8], rest: &[Vec<u8>], effect: Effect) -> io::Result<()> {
        let is_absent =
            |path: &ProjectPath| self.paths.get(path).is_some_and(|known| known.kind == Kind::Absent);
        let Some(top) = self.inside(place).filter(|top| is_absent(top) && self.is_of_interest(top)) else {
            return Ok(());
        };
        let only_looks = matches!(effect, Effect::Plain(access) if access != Access::Replaces);
        let whole = String::from_utf8(rest.join(&b'/'))
            .ok()
            .filter(|_| only_looks && rest.iter().all(|it| it != b".."));
        let path = whole.and_then(|rest| top.join(&rest)).unwrap_or(top);
        self.ask(thread, &path, Access::Examines)
    }

    /// A project has no name that is not UTF-8.
    fn inside(&self, place: &[u8]) -> Option<ProjectPath> {
        match place.strip_prefix(self.guest.mount.as_os_str().as_bytes())? {
            [] => Some(ProjectPath::root()),
            [b'/', rest @ ..] => ProjectPath::new(str::from_utf8(rest).ok()?),
            _ => None,
        }
    }

    /// Nothing is, in a folder that the job has made.
    fn is_of_interest(&self, path: &ProjectPath) -> bool {
        let is_present = |known: &Known| known.kind != Kind::Absent;
        let folder = path.parent().and_then(|folder| self.paths.get(&folder));
        self.paths.get(path).is_some_and(is_present)
            || folder.is_some_and(|it| is_present(it) && !it.is_listed)
    }

    fn take_whole(&mut self, thread: i32, top: ProjectPath) -> io::Result<()> {
        let mut pending = vec![top];
        while let Some(path) = pending.pop() {
            self.ask(thread, &path, Access::Reads)?;
            if self.paths[&path].kind == Kind::Present
                && self.guest.metadata(&path).is_ok_and(|it| it.is_dir())
            {
                self.ask(thread, &path, Access::Lists)?;
                pending.extend(
                    self.guest.children(&path)?.into_iter().filter(|child| self.paths.contains_key(child)),
                );
            }
            self.paths.entry(path).or_default().is_written = true;
        }
        Ok(())
    }

    fn ask(&mut self, thread: i32, path: &ProjectPath, access: Access) -> io::Result<()> {
        let known = self.paths.get(path).copied().unwrap_or_default();
        let is_settled = match known.kind {
            // Only the first real use of what is absent counts.
            Kind::Absent => known.asked >> Program::COUNT != 0,
            // The job has replaced it without a look.
            Kind::Empty => access != Access::Passes && !self.guest.is_empty(path),
            Kind::Present => false,
        };
        if is_settled || self.has_heard(path, access) {
            return Ok(());
        }
        let by = if access == Access::Passes { Program::Other } else { caller::program(thread) };
        if known.asked & bit(access, by) != 0 {
            return Ok(());
        }

        self.channel.send(&Reply::Ok(Question { path: path.clone(), access, by }), &[])?;
        let (Answer { mut placeholders, content, listed }, _) =
            self.channel.receive()?.ok_or(io::ErrorKind::BrokenPipe)?;
        // What the job has been at may be gone by its own doing.
        placeholders.retain(|(path, _)| !self.paths.contains_key(path));
        for group in placeholders.chunk_by(|a, b| a.0.parent() == b.0.parent()) {
            if group.iter().any(|(_, placeholder)| !matches!(placeholder, Placeholder::Given)) {
                self.guest.make(&group[0].0.parent().unwrap_or_else(ProjectPath::root), group)?;
            }
        }
        for (path, placeholder) in placeholders {
            let kind =
                if matches!(placeholder, Placeholder::File { .. }) { Kind::Empty } else { Kind::Present };
            self.paths.insert(path, Known { kind, ..Known::default() });
        }
        listed.into_iter().for_each(|folder| self.paths.entry(folder).or_default().is_listed = true);

        let known = self.paths.entry(path.clone()).or_default();
        if let Some((mode, size)) = content {
            let mut bytes = (&self.channel.0).take(size);
            let is_untouched =
                if known.kind == Kind::Empty { self.guest.is_empty(path) } else { !known.is_written };
            let filled = if is_untouched { self.guest.fill(path, mode, &mut bytes) } else { Ok(()) };
            io::copy(&mut bytes, &mut io::sink())?;
            if bytes.limit() > 0 {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            filled?;
            known.kind = Kind::Present;
        }
        known.asked |= bit(access, by);
        known.is_written |= access == Access::Replaces;
        Ok(())
    }
}

fn bit(access: Access, by: Program) -> u32 {
    1 << (access as u32 * Program::COUNT + by as u32)
}
