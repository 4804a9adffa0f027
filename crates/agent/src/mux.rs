//! Many streams over one port: QEMU's serial port, or a container's stdin and stdout.
//! Each end turns a stream into a Unix socket. A stream sends only
//! what its reader has room for, so one that stalls holds up no other.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;

/// A kind, a stream's number and a length.
const HEADER: usize = 9;
/// The guest's driver writes 32 KiB at a time.
const CHUNK: usize = (32 << 10) - HEADER;
/// How much of a stream may be on its way.
const WINDOW: usize = 1 << 20;

const OPEN: u8 = 0;
const DATA: u8 = 1;
/// Half a window has been read.
const CREDIT: u8 = 2;
/// No more data will come.
const END: u8 = 3;
/// No more data is wanted.
const RESET: u8 = 4;
const PING: u8 = 5;
const PONG: u8 = 6;

pub struct Mux {
    port: Mutex<File>,
    streams: Mutex<HashMap<u32, Stream>>,
    heard: AtomicBool,
    has_ended: AtomicBool,
}

struct Stream {
    /// Absent once the other side has ended its half.
    data: Option<mpsc::Sender<Vec<u8>>>,
    queued: Arc<AtomicUsize>,
    /// Absent once the other side wants no more.
    credit: Option<mpsc::Sender<()>>,
}

/// Forgets a stream once both of its directions are done.
struct Registration(Arc<Mux>, u32);

impl Mux {
    pub fn new(port: File) -> Arc<Self> {
        Arc::new(Self {
            port: Mutex::new(port),
            streams: Mutex::default(),
            heard: false.into(),
            has_ended: false.into(),
        })
    }

    /// Joins `socket` to a new stream. Only the host does this.
    pub fn open(self: &Arc<Self>, number: u32, socket: UnixStream) -> io::Result<()> {
        self.join(number, socket, true)
    }

    pub fn ping(&self) -> io::Result<()> {
        self.send(PING, 0, &[])
    }

    /// Whether anything has come since the last call.
    pub fn heard(&self) -> bool {
        self.heard.swap(false, Ordering::Relaxed)
    }

    /// Reads the port until that fails. The guest gives `accept`, which gets each stream that is opened.
    pub fn serve(
        self: &Arc<Self>,
        mut port: impl Read,
        accept: Option<&dyn Fn(UnixStream)>,
    ) -> io::Result<()> {
        let nonsense = || io::Error::new(io::ErrorKind::InvalidData, "the channel carried nonsense");
        loop {
            let mut header = [0; HEADER];
            port.read_exact(&mut header)?;
            let [kind, a, b, c, d, length @ ..] = header;
            let (number, length) = (u32::from_le_bytes([a, b, c, d]), u32::from_le_bytes(length) as usize);
            if length > CHUNK {
                return Err(nonsense());
            }
            let mut body = vec![0; length];
            port.read_exact(&mut body)?;
            self.heard.store(true, Ordering::Relaxed);
            match (kind, accept) {
                (OPEN, Some(accept)) => {
                    let (ours, theirs) = UnixStream::pair()?;
                    match self.join(number, ours, false) {
                        Ok(()) => accept(theirs),
                        // The guest is out of threads, which may pass.
                        Err(_) => self.send(RESET, number, &[]).and(self.send(END, number, &[]))?,
                    }
                }
                (PING, Some(_)) => self.send(PONG, 0, &[])?,
                (PONG, _) => {}
                (DATA | CREDIT | END | RESET, _) => {
                    // A stream that is unknown has ended, or is from before a memory snapshot.
                    if locked(&self.streams).get_mut(&number).is_some_and(|stream| !stream.take(kind, body)) {
                        return Err(nonsense());
                    }
                }
                _ => return Err(nonsense()),
            }
        }
    }

    /// Once the port has ended: ends every stream, after what has arrived of it.
    pub fn hang_up(&self) {
        self.has_ended.store(true, Ordering::SeqCst);
        locked(&self.streams).clear();
    }

    fn send(&self, kind: u8, number: u32, body: &[u8]) -> io::Result<()> {
        let frame = [&[kind][..], &number.to_le_bytes(), &(body.len() as u32).to_le_bytes(), body].concat();
        locked(&self.port).write_all(&frame)
    }

    fn join(self: &Arc<Self>, number: u32, socket: UnixStream, announce: bool) -> io::Result<()> {
        let ((data, arrivals), (credit, credits)) = (mpsc::channel(), mpsc::channel());
        let queued = Arc::new(AtomicUsize::new(0));
        locked(&self.streams)
            .insert(number, Stream { data: Some(data), queued: queued.clone(), credit: Some(credit) });
        let stream = Arc::new((Registration(self.clone(), number), socket));
        if self.has_ended.load(Ordering::SeqCst) {
            return Ok(());
        }
        // These fail only if the port does, which `serve` tells of.
        let same = stream.clone();
        thread::Builder::new().spawn(move || {
            // On this thread, since the port may be full until the caller's own runtime has emptied it.
            if announce {
                same.0.0.send(OPEN, number, &[])?;
            }
            same.0.carry_out(&same.1, &credits)
        })?;
        thread::Builder::new().spawn(move || stream.0.carry_in(&stream.1, &arrivals, &queued)).map(drop)
    }
}

impl Stream {
    /// Returns false if the other side has sent more than there was room for.
    fn take(&mut self, kind: u8, body: Vec<u8>) -> bool {
        // A thread that has ended no longer cares for what is sent to it.
        match (kind, &self.data, &self.credit) {
            (DATA, Some(data), _) => {
                let queued = self.queued.fetch_add(body.len(), Ordering::Relaxed) + body.len();
                _ = data.send(body);
                return queued <= WINDOW;
            }
            (CREDIT, _, Some(credit)) => _ = credit.send(()),
            (END, ..) => self.data = None,
            (RESET, ..) => self.credit = None,
            _ => {}
        }
        true
    }
}

impl Registration {
    fn carry_out(&self, mut socket: &UnixStream, credits: &mpsc::Receiver<()>) -> io::Result<()> {
        let Self(mux, number) = self;
        let (mut buffer, mut room) = (vec![0; CHUNK], WINDOW);
        while let Ok(length @ 1..) = socket.read(&mut buffer) {
            if room < length {
                if credits.recv().is_err() {
                    socket.shutdown(Shutdown::Read)?;
                    break;
                }
                room += WINDOW / 2;
            }
            room -= length;
            mux.send(DATA, *number, &buffer[..length])?;
        }
        mux.send(END, *number, &[])
    }

    fn carry_in(
        &self,
        mut socket: &UnixStream,
        arrivals: &mpsc::Receiver<Vec<u8>>,
        queued: &AtomicUsize,
    ) -> io::Result<()> {
        let Self(mux, number) = self;
        let mut read = 0;
        for bytes in arrivals {
            if socket.write_all(&bytes).is_err() {
                return mux.send(RESET, *number, &[]);
            }
            queued.fetch_sub(bytes.len(), Ordering::Relaxed);
            read += bytes.len();
            if read >= WINDOW / 2 {
                read -= WINDOW / 2;
                mux.send(CREDIT, *number, &[])?;
            }
        }
        socket.shutdown(Shutdown::Write)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        locked(&self.0.streams).remove(&self.1);
    }
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;

    use super::*;

    /// Returns what opens a stream and gives both of its ends.
    fn linked() -> impl Fn(u32) -> (UnixStream, UnixStream) {
        let (near, far) = UnixStream::pair().unwrap();
        let end = |port: &UnixStream| Mux::new(OwnedFd::from(port.try_clone().unwrap()).into());
        let (host, guest) = (end(&near), end(&far));
        let (accept, accepted) = mpsc::channel();
        thread::spawn(move || guest.serve(far, Some(&|stream| accept.send(stream).unwrap())));
        let reader = host.clone();
        thread::spawn(move || reader.serve(near, None));
        move |number| {
            let (ours, theirs) = UnixStream::pair().unwrap();
            host.open(number, theirs).unwrap();
            (ours, accepted.recv().unwrap())
        }
    }

    #[test]
    fn a_stalled_stream_holds_up_no_other_and_loses_nothing() {
        let open = linked();
        let bytes: Vec<_> = (0..5 * WINDOW).map(|index| (index % 251) as u8).collect();
        let (mut stalled, mut unread) = open(1);
        let sent = bytes.clone();
        thread::spawn(move || stalled.write_all(&sent));

        let (mut near, mut far) = open(2);
        near.write_all(b"question").and_then(|()| near.shutdown(Shutdown::Write)).unwrap();
        assert_eq!(io::read_to_string(&far).unwrap(), "question");
        far.write_all(b"answer").unwrap();
        drop(far);
        assert_eq!(io::read_to_string(near).unwrap(), "answer");

        let mut received = Vec::new();
        unread.read_to_end(&mut received).unwrap();
        assert!(received == bytes);
    }

    #[test]
    fn a_writer_learns_that_its_reader_has_gone() {
        let (near, mut far) = linked()(1);
        drop(near);
        let fault = io::copy(&mut io::repeat(0), &mut far).unwrap_err().kind();
        assert!(matches!(fault, io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset), "{fault}");
    }
}
