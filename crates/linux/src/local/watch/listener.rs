//! A thread of the init that sees calls before the kernel acts on them. Every process of the machine inherits the seccomp
//! filter that pauses them and none can shed it, so it holds for static programs and across `env -i` and `sudo`.

use std::io;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;

use rustix::io::Errno;
use tmpl_agent::{Failure, Reply};
use tmpl_backend::WatchMethod;
use tmpl_base::error::{Context, Error, Result};
use tmpl_sys::{Listener, PausedCall};

use super::guard::Guard;
use super::placeholders::Placeholders;
use super::resolve::Resolver;
use super::session::Session;
use super::{caller, calls};
use crate::local::channel::Channel;
use crate::local::helper::{self, reply};

/// Its first thread, which may measure the guest's memory all the time.
const INIT: i32 = 1;

#[derive(Clone)]
pub struct Watch {
    method: WatchMethod,
    running: Arc<Mutex<Option<Job>>>,
}

enum Job {
    Calls(Session),
    Mount(Guard),
}

impl Watch {
    /// Needs CAP_SYS_ADMIN. The watch's own thread calls `confine` first, and must be left CAP_SYS_PTRACE.
    pub fn install(
        method: WatchMethod,
        confine: impl FnOnce() -> io::Result<()> + Send + 'static,
    ) -> Result<Self> {
        let doing = || "cannot watch the machine's system calls";
        let (watch, filter) =
            (Self { method, running: Arc::default() }, calls::filter(method).context(doing)?);
        let ((tell, confined), (give, given)) = (mpsc::channel(), mpsc::channel());
        let own = watch.clone();
        // Before the filter, which it must not inherit.
        let work = move || {
            tmpl_sys::block_signals();
            if let (Ok(()), Ok(listener)) = (tell.send(confine()), given.recv()) {
                // Once the listener is closed, every call that names a file fails, and so the job does.
                _ = own.serve(&listener);
            }
        };
        thread::Builder::new().spawn(work).context(doing)?;
        confined.recv().context(doing)?.context(doing)?;
        give.send(Listener::install(&filter).context(doing)?).map_err(|_| Error::failed(doing()))?;
        Ok(watch)
    }

    /// Questions go out on `channel` until tmpl closes it.
    pub fn begin(&self, channel: Channel, mount: &str, time: u64) -> io::Result<()> {
        // This thread's calls are paused too, so it makes none while it has the lock.
        let job = channel.0.try_clone().map(Channel).and_then(|own| match self.method {
            WatchMethod::Calls => {
                Placeholders::new(mount, time).map(|guest| Job::Calls(Session::new(own, guest)))
            }
            WatchMethod::Mount => Guard::new(own, &std::fs::canonicalize(mount)?).map(Job::Mount),
        });
        let job = match job.context(|| format!("cannot watch {mount}")) {
            Ok(job) => job,
            Err(error) => return reply(&channel, Err::<(), _>(error)),
        };
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        channel.send(&Reply::Ok(()), &[])?;
        *running = Some(job);
        Ok(())
    }

    fn serve(&self, listener: &Listener) -> io::Result<()> {
        let mut has_chroots = false;
        loop {
            let Some(call) = listener.next()? else { continue };
            has_chroots |= call.number == libc::SYS_chroot;
            let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
            if call.number == libc::SYS_rt_sigaction {
                // It fails for an address that is wrong or read-only, which no C library passes.
                _ = calls::restart_after_sigchld(&call);
            } else if let Some(job) = running.as_mut().filter(|_| call.thread != INIT)
                && let Err(error) = job.look(&call, has_chroots)
                && !is_harmless(&error, &call)
                && let Some(Job::Calls(Session { channel, .. }) | Job::Mount(Guard { channel, .. })) =
                    running.take()
            {
                channel.fail(Failure::new(format!("cannot watch `{}`: {error}", caller::name(call.thread))));
            }
            drop(running);
            listener.resume(call)?;
        }
    }
}

impl Job {
    fn look(&mut self, call: &PausedCall, has_chroots: bool) -> io::Result<()> {
        let operands = calls::operands(call)?;
        match self {
            Self::Mount(guard) => guard.look(call, operands),
            Self::Calls(session) => {
                let mut resolver = Resolver { session, call, has_chroots };
                operands.into_iter().flatten().try_for_each(|operand| resolver.operand(operand))
            }
        }
    }
}

fn is_harmless(error: &io::Error, call: &PausedCall) -> bool {
    match Errno::from_io_error(error) {
        // The caller has ended, or the kernel is about to refuse its address or descriptor too.
        Some(Errno::SRCH | Errno::FAULT | Errno::NOENT) => true,
        // Nothing in the project is that deep.
        Some(Errno::NAMETOOLONG) => true,
        // An init that has entered a user namespace for an emulator cannot be read until it has run the job.
        Some(Errno::PERM | Errno::ACCESS) => {
            ["", helper::NAME.to_str().unwrap_or_default()].contains(&&*caller::name(call.thread))
        }
        _ => false,
    }
}
