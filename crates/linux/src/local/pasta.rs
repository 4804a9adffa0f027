//! A network namespace with a way out, through `pasta`. The host's loopback stays out of its reach.

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::netdevice::name_to_index;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tmpl_base::error::{Context, Error, Result};

use super::helper::Helper;
use super::network::resolver::{self, DnsRoute, STAND_IN};
use super::network::{loopback_filter, outbound_dialer};
use super::protocol::{Role, SocketKind};

const TIMEOUT: Duration = Duration::from_secs(20);
const INTERFACE: &str = "eth0";
/// In the machine's folder.
const PID_FILE: &str = "pasta.pid";
const LOG: &str = "pasta.log";

/// Why pasta failed. A run does not try it again.
static FAULT: OnceLock<Error> = OnceLock::new();

/// The program, or why guests must do without it.
pub fn find() -> Result<PathBuf> {
    FAULT.get().cloned().map_or(Ok(()), Err)?;
    which::which("pasta").map_err(|_| {
        Error::failed("pasta is not installed")
            .hint("install the package passt: `sudo apt-get install passt`")
    })
}

pub fn give_up(program: &Path, error: &Error) {
    FAULT.get_or_init(|| {
        Error::failed(format!("{} does not work here ({error})", program.display())).hint(
            "it must be the pasta of the package passt, and this user must be able to open /dev/net/tun",
        )
    });
}

/// For the namespace of `init`. pasta runs until every copy of the other end of `lifeline` is closed.
pub async fn start(
    program: &Path,
    init: Pid,
    rootless: bool,
    names: DnsRoute,
    folder: &Path,
    lifeline: OwnedFd,
) -> Result<Helper> {
    let (pid_file, log) = (folder.join(PID_FILE), folder.join(LOG));
    let options = "--foreground --quiet --config-net --no-map-gw -t none -u none -T none -U none";
    let mut argv = vec![program.display().to_string()];
    argv.extend(
        options.split(' ').chain(["--ns-ifname", INTERFACE, "--pid", "/proc/self/fd/1"]).map(String::from),
    );
    // Only then, since an older pasta gives the forwarder's address even to answers that were asked directly.
    if names == DnsRoute::ThroughPasta {
        argv.extend(["--dns-forward".into(), STAND_IN.to_string()]);
    }
    if rootless {
        argv.push(init.as_raw_pid().to_string());
    } else {
        // As `nobody`, its default, it could not enter a namespace that root owns. Nor may it look into
        // the init's /proc once it has dropped its capabilities, so the namespace is its stdin.
        argv.extend(
            ["--runas", "0", "--no-netns-quit", "--netns-only", "--netns", "/proc/self/fd/0"]
                .map(String::from),
        );
    }

    let doing = || "cannot start pasta";
    let (out, err) = (File::create(&pid_file).context(doing)?, File::create(&log).context(doing)?);
    let namespace = File::open(format!("/proc/{}/ns/net", init.as_raw_pid())).context(doing)?;
    let mut files = vec![lifeline, namespace.into(), out.into(), err.into()];
    if names == DnsRoute::Relayed {
        files.extend(resolver::open_relay(folder).await?);
    }
    // AppArmor may keep the tether's signal from pasta. A user's then ends with the guest, and root's with this namespace.
    let tether = Helper::start(if rootless { 0 } else { libc::CLONE_NEWPID }, None)?;
    tether
        .channel
        .send(&Role::Tether(argv), &Vec::from_iter(files.iter().map(AsFd::as_fd)))
        .context(doing)?;
    Ok(tether)
}

/// Returns once the guest is connected, and the host's loopback out of its reach.
pub async fn ready(tether: &Helper, folder: &Path) -> Result<()> {
    let is_silent = || fs::metadata(folder.join(PID_FILE)).is_ok_and(|file| file.len() == 0);
    // It writes its id once the namespace is configured.
    let configured = async {
        let started = Instant::now();
        while is_silent() && started.elapsed() < TIMEOUT {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        started.elapsed() < TIMEOUT
    };
    let connected = tokio::select! {
        configured = configured => configured,
        ended = tether.channel.answer::<()>() => ended.map(|_| false)?,
    };
    if !connected {
        let said = fs::read_to_string(folder.join(LOG)).unwrap_or_default();
        let last = said.lines().rfind(|line| !line.contains("syslog") && !line.trim().is_empty());
        return Err(Error::failed(last.unwrap_or("it did not answer").trim()));
    }
    let netlink = outbound_dialer::socket(folder, SocketKind::Netlink).await?;
    let interface = name_to_index(&netlink, INTERFACE).context(|| "it made no interface")?;
    loopback_filter::install(&netlink, interface)
        .context(|| "the kernel lacks sch_ingress or cls_bpf to filter its traffic")
}

/// In a helper: runs a program until it ends or the lifeline closes. A death signal would not do, since
/// the kernel forgets it when the program changes its credentials.
pub fn tether(argv: &[String], mut files: Vec<OwnedFd>) -> Result<()> {
    if let Ok(sockets) = files.split_off(files.len().min(4)).try_into() {
        resolver::relay(sockets).context(|| "cannot relay the guest's name look-ups")?;
    }
    let (Ok([lifeline, input, out, err]), [program, args @ ..]) = (<[OwnedFd; 4]>::try_from(files), argv)
    else {
        return Err(Error::failed("a tether needs a program and four files"));
    };
    let doing = || format!("cannot run {program}");
    // Through pipes, since pasta's AppArmor profile lets it write no file outside /tmp and the user's home.
    let mut command = Command::new(program);
    let mut child = command
        .args(args)
        .stdin(input)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context(doing)?;
    let pipes =
        [(child.stdout.take().map(OwnedFd::from), out), (child.stderr.take().map(OwnedFd::from), err)];
    let (copying, copied) = mpsc::channel::<()>();
    for (from, to) in pipes {
        let copying = copying.clone();
        let copy =
            move || (from.map(|from| io::copy(&mut File::from(from), &mut File::from(to))), drop(copying));
        thread::Builder::new().spawn(copy).context(doing)?;
    }
    drop(copying);
    let ended = pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).and_then(|running| {
        let mut either = [PollFd::new(&lifeline, PollFlags::IN), PollFd::new(&running, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut either, None))
    });
    child.kill().and_then(|()| child.wait()).context(doing)?;
    // Its last words say why it ended. A child of its own could hold the pipes open for ever.
    _ = copied.recv_timeout(Duration::from_secs(1));
    ended.map(drop).context(doing)
}
