//! The watch: a thread of the init that sees every call which names a file, before the kernel acts on it.
//!
//! A seccomp filter pauses those calls. Every process of the machine inherits it and none can shed it, so it holds for
//! static programs and across `env -i` and `sudo`. It is there to observe honest scripts, and is no security boundary.

mod caller;
mod calls;
mod placeholders;
mod resolve;
mod session;

use std::io;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;

use rustix::io::Errno;
use rustix::thread::{CapabilitySet, set_no_new_privs};
use tmpl_agent::{Failure, Reply};
use tmpl_base::error::{Context, Error, Result};
use tmpl_sys::{Listener, PausedCall};

use crate::local::channel::Channel;
use crate::local::helper::{self, reply};
use placeholders::Placeholders;
use resolve::Resolver;
use session::Session;

/// Its first thread, which may measure the guest's memory all the time.
const INIT: i32 = 1;

/// Holds the session of the job that is running, if any.
#[derive(Clone, Default)]
pub struct Watch(Arc<Mutex<Option<Session>>>);

impl Watch {
    /// Needs CAP_SYS_ADMIN. The watch's own thread calls `confine` first, and must be left CAP_SYS_PTRACE.
    pub fn install(confine: impl FnOnce() -> io::Result<()> + Send + 'static) -> Result<Self> {
        let doing = || "cannot watch the machine's system calls";
        let (watch, filter) = (Self::default(), calls::filter().context(doing)?);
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
        let guest = match Placeholders::new(mount, time).context(|| format!("cannot watch {mount}")) {
            Ok(guest) => guest,
            Err(error) => return reply(&channel, Err::<(), _>(error)),
        };
        let mut session = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        channel.send(&Reply::Ok(()), &[])?;
        *session = Some(Session::new(channel, guest));
        Ok(())
    }

    fn serve(&self, listener: &Listener) -> io::Result<()> {
        let mut has_chroots = false;
        loop {
            let Some(call) = listener.next()? else { continue };
            has_chroots |= call.number == libc::SYS_chroot;
            let mut session = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            if call.number == libc::SYS_rt_sigaction {
                // It fails for an address that is wrong or read-only, which no C library passes.
                _ = calls::restart_after_sigchld(&call);
            } else if let Some(running) = session.as_mut().filter(|_| call.thread != INIT)
                && let Err(error) = look(Resolver { session: running, call: &call, has_chroots })
                && !is_harmless(&error, &call)
                && let Some(ended) = session.take()
            {
                ended.fail(Failure::new(format!("cannot watch `{}`: {error}", caller::name(&call))));
            }
            drop(session);
            listener.resume(call)?;
        }
    }
}

fn look(mut resolver: Resolver) -> io::Result<()> {
    calls::operands(resolver.call)?.into_iter().flatten().try_for_each(|operand| resolver.operand(operand))
}

fn is_harmless(error: &io::Error, call: &PausedCall) -> bool {
    match Errno::from_io_error(error) {
        // The caller has ended, or the kernel is about to refuse its address or descriptor too.
        Some(Errno::SRCH | Errno::FAULT | Errno::NOENT) => true,
        // Nothing in the project is that deep.
        Some(Errno::NAMETOOLONG) => true,
        // An init that has entered a user namespace for an emulator cannot be read until it has run the job.
        Some(Errno::PERM | Errno::ACCESS) => {
            ["", helper::NAME.to_str().unwrap_or_default()].contains(&&*caller::name(call))
        }
        _ => false,
    }
}

/// Why machines that this process starts could have no watch.
pub fn obstacle(is_root: bool) -> Option<&'static str> {
    if std::fs::read("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope.starts_with(b"3")) {
        return Some("`sysctl kernel.yama.ptrace_scope` is 3");
    }
    if is_root
        && !rustix::thread::capabilities(None)
            .is_ok_and(|it| it.permitted.contains(CapabilitySet::SYS_PTRACE))
    {
        return Some("root lacks CAP_SYS_PTRACE");
    }
    // A filter stays with its thread, and this one lets everything pass.
    let allow = [((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, libc::SECCOMP_RET_ALLOW)];
    let trial = move || set_no_new_privs(true).is_ok() && Listener::install(&allow).is_ok();
    let is_filtered = rustix::thread::secure_computing_mode()
        .is_ok_and(|mode| mode != rustix::thread::SecureComputingMode::Disabled);
    let is_taken =
        is_filtered && !thread::Builder::new().spawn(trial).is_ok_and(|it| it.join().unwrap_or(false));
    is_taken
        .then_some("another program, such as a container's runtime, already listens to tmpl's system calls")
}
