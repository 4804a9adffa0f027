"""Runs a stranger's script under strace, in a throw-away Debian with no network."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
MOUNT = "/tmpl/src"
# What corpus_stand_in.sh opens, and what corpus_sandbox.sh prints.
HANDED_A_FOLDER = "/tmpl/handed-a-folder"
READY = b"the sandbox is ready\n"
SECONDS = 15
OUTPUT_BYTES = 300_000

ENVIRONMENT = {
    "DEBIAN_FRONTEND": "noninteractive",
    "HOME": "/root",
    "LANG": "C.UTF-8",
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "TERM": "xterm",
    "USER": "root",
}
# Under bash, a missing program is taken for one that a stand-in has installed. A name with `_` or `:` is more likely
# a missing function, and still fails.
MISSING_PROGRAMS = """BASH_FUNC_command_not_found_handle%%=() {
    [[ $1 == *[_:]* ]] && echo "$1: command not found" >&2 && return 127
    shift; /tmpl/stand-in "$@"
}"""

SUITE = "trixie"
PACKAGES = """adduser bc bzip2 file gawk gettext-base jq lsb-release make mount patch procps python3 rsync sudo unzip
    xz-utils"""
STAND_INS = """add-apt-repository apt apt-add-repository apt-cache apt-get apt-key apt-mark chroot curl dnf dpkg
    dpkg-reconfigure git gpg hostnamectl modprobe mount ping pip pip3 poweroff reboot service shutdown sleep snap
    swapoff swapon sync sysctl systemctl timedatectl ufw umount update-grub update-initramfs update-rc.d wget yum"""

# Namespaces do not confine every kind of socket, nor the kernel's keys.
REFUSED = "socket,io_uring_setup,add_key,keyctl,request_key"
STRACE = [
    *["strace", "--follow-forks", "--seccomp-bpf", "--successful-only", "--decode-fds=path", "--quiet=all"],
    *["--signal=none", f"--trace=%file,fchdir,{REFUSED}", f"--inject={REFUSED}:error=EAFNOSUPPORT", "--verbose=none"],
]
UNSHARE = ["unshare", "--mount", "--pid", "--net", "--ipc", "--uts", "--cgroup", "--fork", "--kill-child"]


@dataclass(frozen=True)
class Setting:
    """How a script is run. The tracer is told the same."""

    # The folder of the checkout that is the project, and where the guest sees it.
    project: str = "."
    mount: str = MOUNT
    cwd: str = "."
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def environment(self) -> dict[str, str]:
        return {**self.variables, **ENVIRONMENT, "TMPL_SRC": self.mount}

    def inside(self, files: set[str]) -> set[str]:
        """Those of a checkout's files that are in the project, as paths from there."""
        prefix = "" if self.project == "." else f"{self.project}/"
        return {file.removeprefix(prefix) for file in files if file.startswith(prefix)}


@dataclass
class Run:
    code: int
    output: str
    calls: Path


def make_root(root: Path) -> None:
    """From the host's Debian mirror, unless it is there."""
    if root.exists():
        return
    ask = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirrors = subprocess.run(ask, check=True, capture_output=True, text=True).stdout.split()
    if not mirrors:
        sys.exit("apt has no Debian mirror here, from which to make the sandbox; run this on Debian")
    with tempfile.TemporaryDirectory(prefix=".root.", dir=root.parent) as scratch:
        new = Path(scratch, "root")
        strap = ["mmdebstrap", "--quiet", "--variant=apt", f"--include={','.join(PACKAGES.split())}"]
        subprocess.run([*strap, SUITE, new, f"deb {mirrors[0]} {SUITE} main"], check=True)
        (new / "tmpl").mkdir()
        (new / HANDED_A_FOLDER[1:]).touch()
        shutil.copy(HERE / "corpus_stand_in.sh", new / "tmpl/stand-in")
        for name in ["dpkg", "umount"]:
            (new / "usr/bin" / name).rename(new / "usr/bin" / f"{name}.real")
        for name in STAND_INS.split():
            for folder in ["usr/bin", "usr/sbin"]:
                (new / folder / name).unlink(missing_ok=True)
                (new / folder / name).symlink_to("/tmpl/stand-in")
        (new / "etc/hostname").write_text("localhost\n")
        (new / "etc/hosts").write_text("127.0.0.1 localhost\n")
        (new / "etc/resolv.conf").write_text("")
        new.rename(root)


def is_vacant(root: Path, mount: str) -> bool:
    """The sandbox makes the mount point while it still sees the host, so no link or `..` may lead there."""
    path = root.resolve() / mount[1:]
    return path.resolve() == path and not path.exists() and mount.split("/")[1] not in ("dev", "mnt", "proc", "sys")


@contextmanager
def run(root: Path, checkout: Path, setting: Setting, command: list[str]) -> Iterator[Run]:
    """A run is killed if it takes too long or prints too much, as a prompt that repeats for ever does."""
    with tempfile.TemporaryDirectory(prefix="tmpl-corpus.") as scratch:
        calls, empty = Path(scratch, "calls"), Path(scratch, "empty")
        empty.mkdir()
        project = checkout / setting.project
        sandbox = [*UNSHARE, str(HERE / "corpus_sandbox.sh"), str(root), str(project), setting.mount, str(empty)]
        variables = [f"{name}={value}" for name, value in setting.environment.items()]
        start = ["env", "-i", f"--chdir={setting.mount}/{setting.cwd}", *variables, MISSING_PROGRAMS, *command]
        with subprocess.Popen(
            [*STRACE, f"--output={calls}", *sandbox, *start],
            env={"PATH": ENVIRONMENT["PATH"]},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:

            def kill() -> None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

            timer = threading.Timer(SECONDS, kill)
            timer.start()
            try:
                assert process.stdout
                # strace holds the pipe, so it ends only when the run has.
                output = process.stdout.read(OUTPUT_BYTES)
            finally:
                timer.cancel()
                kill()
        if READY not in output:
            sys.exit(f"the sandbox did not start:\n{output.decode(errors='replace')}")
        yield Run(process.returncode, output.partition(READY)[2].decode(errors="replace"), calls)
