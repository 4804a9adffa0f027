"""Runs as root inside a sandbox, as boat's own agent does: one JSON request a line, one answer a line."""

import base64
import contextlib
import fnmatch
import io
import json
import os
import resource
import signal
import socket
import stat
import subprocess
import sys
import tarfile
import tempfile
import threading
from collections.abc import Iterator

HOME = "/home/user"
LOGS = f"{HOME}/.ascii/processes"
LAZY = "/var/lib/ascii-lazy"
LISTING = "/opt/ascii/listing"
WANTS = "/etc/systemd/system/multi-user.target.wants"
NEVER_SAVED = {"/tmp", "/run", "/proc", "/sys", "/dev", f"{HOME}/.cache", LAZY, "/var/log/journal", "/var/lib/docker"}
OWN_TO_A_MACHINE = ["/etc/machine-id", "/etc/hostname", "/etc/hosts", "/etc/resolv.conf", "/etc/ssh/ssh_host_*"]
OWN_TO_A_MACHINE += ["/usr/bin/nproc"]
SYSTEMD = os.path.isdir("/run/systemd/system")
# A network that leads nowhere. The agent's own port at this address stands for the outside.
NETWORK = """
link set lo up
link add uplink type veth peer name gateway
link set gateway up
link set uplink up
address add 192.0.2.2/24 dev uplink
route add default via 192.0.2.1
"""

processes: dict[int, subprocess.Popen] = {}
# Of the commands that are waited for, which have no log in the home folder.
logs_elsewhere: dict[int, str] = {}
restored_folders: list[str] = []
units: dict[int, subprocess.Popen] = {}
# An open folder keeps its identity through a rename.
folders: dict[str, int] = {}
renamed: set[str] = set()


def touch(path: str) -> int:
    """Returns the file system's own idea of now."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w"):
        pass
    os.utime(path)
    return os.stat(path).st_ctime_ns


def changed(since: int, folder: str = "/") -> Iterator[tuple[str, int]]:
    for entry in os.scandir(folder):
        with contextlib.suppress(FileNotFoundError):
            if entry.path in NEVER_SAVED:
                continue
            found = entry.stat(follow_symlinks=False)
            if found.st_ctime_ns >= since:
                yield entry.path, found.st_mode
            # An overlay copies up every folder above a change, so one that is as old as the base holds none.
            if stat.S_ISDIR(found.st_mode) and (SYSTEMD or found.st_ctime_ns > BASE_MADE):
                yield from changed(since, entry.path)


def note_renames() -> None:
    for path, descriptor in list(folders.items()):
        now = os.readlink(f"/proc/self/fd/{descriptor}")
        if now != path:
            renamed.add(now)
            os.close(folders.pop(path))
    for path, mode in changed(BOOTED):
        if stat.S_ISDIR(mode) and path not in folders and not path.startswith(HOME) and len(folders) < 900:
            with contextlib.suppress(FileNotFoundError):
                # One that is mounted would seem to move when it is unmounted.
                if os.stat(path).st_dev == os.stat("/").st_dev:
                    folders[path] = os.open(path, os.O_PATH)


def capture(dropped: list[str]) -> dict:
    # boat cannot save a sandbox whose agent has lost the network.
    socket.create_connection(("192.0.2.2", 8911), 10).close()
    note_renames()
    ignored = list(OWN_TO_A_MACHINE)
    with contextlib.suppress(FileNotFoundError), open(f"{HOME}/.boatignore") as file:
        ignored += [f"{HOME}/{line.strip('/')}{tail}" for line in file.read().split() for tail in ("", "/*")]
    lost = tuple(f"{path}/" for path in [*dropped, *(path for path in renamed if not path.startswith(HOME))])

    def kept(path: str) -> bool:
        return not path.startswith(lost) and not any(fnmatch.fnmatchcase(path, pattern) for pattern in ignored)

    paths = [path for path, mode in changed(BOOTED) if not stat.S_ISSOCK(mode) and kept(path)]
    touched = {"", *paths}
    with open(LISTING) as file:
        neighbours = [path for path in file.read().split("\0")[1:-1] if path.rpartition("/")[0] in touched]
    deleted = [path for path in neighbours if not os.path.lexists(path) and kept(path)]
    names = os.fsencode("".join(f"{path[1:]}\0" for path in paths))
    pack = ["tar", "-cC", "/", "--null", "--no-recursion", "--ignore-failed-read", "--numeric-owner", "-T", "-"]
    tar = subprocess.run(pack, input=names, capture_output=True, check=False).stdout
    return {"tar": base64.b64encode(tar).decode(), "deleted": deleted}


def restore(tar: str, deleted: list[str]) -> None:
    """Lays a snapshot over this machine, which has booted already."""
    touch(f"{LAZY}/active")
    enabled = set(os.listdir(WANTS)) if os.path.isdir(WANTS) else set()
    subprocess.run(["rm", "-rf", *deleted], check=True)
    subprocess.run(["tar", "-xpC", "/", "--numeric-owner"], input=base64.b64decode(tar), check=True)
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(tar))) as entries:
        restored_folders.extend(f"/{it.name}" for it in entries if it.isdir() and f"/{it.name}".startswith(f"{HOME}/"))
    subprocess.run("cp --remove-destination /opt/ascii/bin/* /usr/local/bin", shell=True, check=True)
    touch("/run/ascii/laid")
    if SYSTEMD:
        # The boot started units that the snapshot lacks.
        for path in deleted:
            if os.path.dirname(path) == "/etc/systemd/system":
                subprocess.run(["systemctl", "kill", "--signal=KILL", os.path.basename(path)], check=False)
        subprocess.run("systemctl daemon-reload; systemctl stop docker.socket", shell=True, check=True)
    for unit in set(os.listdir(WANTS) if os.path.isdir(WANTS) else []) - enabled:
        start_unit(unit)


def start_unit(unit: str) -> None:
    if SYSTEMD:
        subprocess.run(["systemctl", "start", "--no-block", unit], check=True)
        return
    with open(f"{WANTS}/{unit}") as file:
        lines = [line.removeprefix("ExecStart=") for line in file if line.startswith("ExecStart=")]
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    unit_process = subprocess.Popen(lines[0].split(), start_new_session=True, **quiet)
    units[unit_process.pid] = unit_process


def await_units() -> None:
    for process in units.values():
        process.wait()


def finish_restore() -> None:
    """Retires the lazy file system, and with it whatever was written meanwhile."""
    for path, mode in list(changed(os.stat("/run/ascii/laid").st_ctime_ns + 1)):
        if not stat.S_ISDIR(mode) and not path.startswith("/var/"):
            os.unlink(path)
    # Folders in the home come back as root's.
    for path in restored_folders:
        os.chown(path, 0, 0)
    touch(f"{LAZY}/sys-done")
    touch(f"{LAZY}/hydration-done")
    os.unlink(f"{LAZY}/active")


def make_own(folder: str) -> None:
    """And sees that the user can write there."""
    if not os.path.isdir(folder):
        make_own(os.path.dirname(folder))
        os.mkdir(folder)
        os.chown(folder, 1000, 1000)
    if (found := os.stat(folder)).st_uid != 1000 and not found.st_mode & stat.S_IWOTH:
        raise PermissionError(f"EACCES: permission denied, open '{folder}'")


def spawn(command: str, cwd: str, detached: bool) -> int:
    if not SYSTEMD:
        note_renames()
    folder = LOGS if detached else tempfile.mkdtemp(dir="/run/ascii")
    if detached:
        make_own(folder)
    environment = {"HOME": HOME, "USER": "user", "PATH": "/usr/local/bin:/usr/bin:/bin", "DISPLAY": ":0"}
    with open(f"{folder}/new.log", "w") as out, open(f"{folder}/new.err.log", "w") as err:
        process = subprocess.Popen(
            ["bash", "-c", command],
            cwd=os.path.join(HOME, cwd),
            env=environment,
            user=1000,
            group=1000,
            extra_groups=[],
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
    for suffix in ("log", "err.log"):
        os.rename(f"{folder}/new.{suffix}", f"{folder}/{process.pid}.{suffix}")
    if not detached:
        logs_elsewhere[process.pid] = folder
    processes[process.pid] = process
    return process.pid


def poll(pid: int, offsets: list[int], most: int) -> dict:
    code = processes[pid].poll()
    logs, more, written = [], False, 0.0
    for suffix, offset in zip(("log", "err.log"), offsets, strict=True):
        with open(f"{logs_elsewhere.get(pid, LOGS)}/{pid}.{suffix}", "rb") as file:
            written = max(written, os.fstat(file.fileno()).st_mtime)
            file.seek(offset)
            data = file.read(most + 1)
        if len(data) > most:
            end, more = most, True
            while end > most - 3 and data[end] & 0xC0 == 0x80:
                end -= 1
            data = data[:end]
        logs.append({"text": data.decode(errors="replace"), "next": offset + len(data)})
    # Nothing watches for the end, so the last output stands for it.
    finished = None if code is None else written
    return {"code": 128 - code if code and code < 0 else code, "logs": logs, "more": more, "finished": finished}


def kill(pid: int) -> bool:
    running = processes[pid].poll() is None
    for number in (signal.SIGTERM, signal.SIGKILL) if running else ():
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(pid, number)
            processes[pid].wait(5)
    return running


def write(path: str, data: str) -> None:
    make_own(os.path.dirname(path))
    draft = f"{os.path.dirname(path)}/.ascii-upload"
    try:
        with open(draft, "wb") as file:
            file.write(base64.b64decode(data))
    except OSError:
        os.unlink(draft)
        raise
    os.chown(draft, 1000, 1000)
    os.rename(draft, path)


@contextlib.contextmanager
def as_user() -> Iterator[None]:
    os.seteuid(1000)
    try:
        yield
    finally:
        os.seteuid(0)


def read(path: str) -> str:
    with as_user(), open(path, "rb") as file:
        return base64.b64encode(file.read()).decode()


def remove(path: str) -> None:
    with as_user():
        os.unlink(path)


def reap_orphans() -> None:
    """Without systemd, the agent is the first process."""
    with contextlib.suppress(ChildProcessError):
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if process := (processes | units).get(ended.si_pid):
                process.wait()
            else:
                os.waitpid(ended.si_pid, 0)


def pump(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def lead_out(listener: socket.socket) -> None:
    """See internet.py."""
    while True:
        inner, outer = listener.accept()[0], socket.socket(socket.AF_UNIX)
        outer.connect("/run/ascii/internet/socket")
        for ends in ((inner, outer), (outer, inner)):
            threading.Thread(target=pump, args=ends, daemon=True).start()


def show_size(cores: int, gib: int) -> None:
    """A container would show its host's. boat's kernel keeps a little of the memory."""
    with open("/proc/meminfo") as file:
        memory = f"MemTotal: {gib * 31 << 15} kB\n" + "".join(file.readlines()[1:])
    for path, text in {"/proc/meminfo": memory, "/usr/bin/nproc": f"#!/bin/sh\necho {cores}\n"}.items():
        shown = f"/tmp/ascii-{os.path.basename(path)}"
        with open(shown, "w") as file:
            file.write(text)
        os.chmod(shown, 0o755)
        subprocess.run(["mount", "--bind", shown, path], check=True)


def boot(version: str | None, size: list[int] | None = None) -> None:
    if size and SYSTEMD:
        show_size(*size)
    if version:
        with open(f"{HOME}/.base-image-version", "w") as file:
            print(version, file=file)
    # The look-alike is a fork of tmpl's, and boat's machine is not.
    with contextlib.suppress(FileNotFoundError):
        os.unlink("/run/tmpl-ready")
    subprocess.run(["ip", "-batch", "-"], input=NETWORK.encode(), check=True)
    with open("/etc/hosts", "a") as file:
        print("192.0.2.2 downloads.test snapshot.ubuntu.com", file=file)
    # As on Ubuntu, though nothing answers there.
    with open("/etc/resolv.conf", "w") as file:
        print("nameserver 127.0.0.53", file=file)
    # The full base serves an archive of its own.
    for port in [8912] if SYSTEMD else [80, 8912]:
        threading.Thread(target=lead_out, args=[socket.create_server(("192.0.2.2", port))], daemon=True).start()
    if os.path.exists("/opt/ascii/boot"):
        subprocess.run(["/opt/ascii/boot"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)


BASE_MADE = os.stat(LISTING).st_ctime_ns
BOOTED = touch("/run/ascii/booted")
PORT = socket.create_server(("", 8911), backlog=1024)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
VERBS = {
    verb.__name__: verb
    for verb in (
        boot,
        capture,
        restore,
        finish_restore,
        await_units,
        spawn,
        poll,
        kill,
        write,
        read,
        remove,
        os.listdir,
    )
}
for request in map(json.loads, sys.stdin):
    reap_orphans()
    try:
        answer = {"result": VERBS[request.pop("verb")](**request)}
    except OSError as error:
        answer = {"refused": str(error)}
    print(json.dumps(answer), flush=True)
