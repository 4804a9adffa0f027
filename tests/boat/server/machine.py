"""What a sandbox really is here: a look-alike of boat's base in namespaces of its own, run by the agent."""

import contextlib
import fcntl
import filecmp
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from . import internet
from .protocol import Refusal

AGENT = (Path(__file__).parent / "agent.py").read_text()
BASE = Path(__file__).parent.parent / "base"
# Outlives the tests, so that the small base is bootstrapped once.
BUILD_FOLDER = Path(f"/var/tmp/tmpl-boat-look-alike-{os.getuid()}")

# Root in a sandbox has every capability, as on boat, which a `local` fork would not give it.
AS_ROOT = ["unshare", *(["--map-auto", "--map-root-user"] if os.getuid() else [])]
NAMESPACES = ["--mount", "--pid", "--net", "--uts", "--ipc", "--fork", "--kill-child"]
ENTER = """
mount -t tmpfs none "$0/scratch"
cd "$0/scratch"
mkdir -m 755 upper work root
mount -t overlay -o "lowerdir=$0/root,upperdir=upper,workdir=work$1" none root
internet=$2
shift 2
cd root
mkdir -p proc sys dev run tmp
mount -t proc none proc
mount -t tmpfs -o mode=1777 none tmp
mount -t tmpfs -o mode=755,noexec none run
mkdir -p run/ascii/internet
mount --bind "$internet" run/ascii/internet
mount -t tmpfs -o mode=755 none dev
for name in null zero full random urandom tty; do touch "dev/$name" && mount --bind "/dev/$name" "dev/$name"; done
mkdir -m 1777 dev/pts dev/shm
mount -t devpts -o ptmxmode=666 none dev/pts
ln -s pts/ptmx /proc/self/fd dev
for name in 0:in 1:out 2:err; do ln -s "fd/${name%:*}" "dev/std${name#*:}"; done
pivot_root . sys
hash -r
umount --no-mtab --lazy /sys
hostname localhost
cd /
exec env -i PATH=/usr/sbin:/usr/bin "$@"
"""
# The agent tells a change by a time later than the listing's.
UNPACK = """
rm -rf "$0.part"
mkdir -p "$0.part/root" "$0.part/scratch"
tar -xpC "$0.part/root" --numeric-owner --exclude './dev/*' --exclude 'dev/*'
touch "$0.part/root/opt/ascii/listing"
"""
# systemd takes over the cgroup that it is in, so that must hold none of the host's processes, which show as 0.
INIT = """
mount -t cgroup2 none /sys/fs/cgroup
while read -r pid; do [ "$pid" != 0 ]; done </sys/fs/cgroup/cgroup.procs
exec /sbin/init
"""
AFTER_BOOT = """
until [ -e /run/dbus/system_bus_socket ]; do sleep 0.1; done
until systemctl -q is-active multi-user.target; do sleep 0.2; done
exec "$@"
"""


def copy_if_changed(source: str, target: str) -> None:
    """Other servers are reading these files."""
    if not os.path.exists(target) or not filecmp.cmp(source, target, shallow=False):
        shutil.copy(source, target)


class Base:
    """The small one is a folder. The full one is a Docker image, which `scripts/test-boat` removes."""

    def __init__(self, tmpl: str, template: str) -> None:
        self.template = template
        self.build_folder = Path(os.environ["SHARED_BOAT_BASE"]) if template == "full" else BUILD_FOLDER
        self.command = [tmpl, "-C", str(self.build_folder / "project"), "--backend", "local", "--quiet"]
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("TMPL_")}
        self.environment |= {"TMPL_HOME": str(self.build_folder / "home"), "TMPL_APT_SNAPSHOT": "off"}
        self.build_folder.mkdir(exist_ok=True)
        with (self.build_folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.folder = None if template == "full" else self.unpack()
            self.image = None if self.folder else self.import_image()

    def build(self) -> None:
        project = self.build_folder / "project"
        shutil.copytree(BASE, project, copy_function=copy_if_changed, dirs_exist_ok=True)
        # The mirror may have moved on since the lock was made.
        if not self.tmpl("build", self.template) and not (
            self.tmpl("lock", "--update") and self.tmpl("build", self.template)
        ):
            sys.exit("cannot build the look-alike of boat's base")

    def import_image(self) -> str:
        """Named for its sources and not by its fingerprint, so that a change to tmpl does not cost a new one."""
        sources = sorted(path for path in BASE.rglob("*") if path.is_file() and path.name != "small.toml")
        digest = hashlib.sha256(b"\0".join([bytes(self.build_folder), *map(Path.read_bytes, sources)]))
        image = f"tmpl-boat-look-alike:{digest.hexdigest()[:16]}"
        if not subprocess.check_output(["docker", "image", "ls", "--quiet", image]):
            self.build()
            label = f"LABEL tmpl-boat-base={json.dumps(str(self.build_folder))}"
            subprocess.run(["docker", "tag", self.export_to("docker", "import", "-c", label, "-"), image], check=True)
        return image

    def unpack(self) -> Path:
        self.build()
        fingerprint = subprocess.check_output([*self.command, "fingerprint", self.template], env=self.environment)
        folder = self.build_folder / "roots" / fingerprint.decode().strip()[-16:]
        if not folder.exists():
            self.export_to(*AS_ROOT, "sh", "-ec", UNPACK, str(folder))
            folder.with_suffix(".part").rename(folder)
        return folder

    def export_to(self, *reader: str) -> str:
        export = [*self.command, "export", self.template, "--format", "rootfs", "--output", "-"]
        with subprocess.Popen(export, env=self.environment, stdout=subprocess.PIPE) as tar:
            printed = subprocess.check_output(reader, stdin=tar.stdout, text=True).strip()
        if tar.returncode:
            sys.exit("cannot export the look-alike of boat's base")
        return printed

    def tmpl(self, *words: str) -> bool:
        done = subprocess.run(
            [*self.command, *words], env=self.environment, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        if done.returncode:
            sys.stderr.buffer.write(done.stderr)
        return done.returncode == 0


class Machine:
    def __init__(self, base: Base) -> None:
        self.container = None
        if base.folder:
            enter = [*AS_ROOT, *NAMESPACES, "sh", "-ec", ENTER, base.folder, ",userxattr" if os.getuid() else ""]
            enter.append(internet.FOLDER.name)
        else:
            self.container = boot_container(base.image)
            enter = ["docker", "exec", "--interactive", self.container, "sh", "-c", AFTER_BOOT, "sh"]
        self.process = subprocess.Popen(
            [*enter, "python3", "-IBS", "-c", AGENT],
            env={**base.environment, "PATH": os.environ["PATH"] + ":/usr/sbin:/usr/bin"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, verb: str, **arguments: object) -> Any:  # noqa: ANN401
        print(json.dumps({"verb": verb, **arguments}), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        if "refused" in answer:
            raise Refusal(400, "sandbox_direct_failed", answer["refused"])
        return answer["result"]

    def power_off(self) -> None:
        """No program inside gets a signal."""
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.wait()
        if self.container:
            subprocess.run(["docker", "rm", "--force", self.container], check=True, stdout=subprocess.DEVNULL)


def boot_container(image: str) -> str:
    """For systemd and Docker. It has no way out, and nothing of the host's."""
    options = "--detach --pull never --network none --cgroupns private"
    options += f" --hostname localhost --volume {internet.FOLDER.name}:/run/ascii/internet"
    options += " --cap-add SYS_ADMIN --cap-add NET_ADMIN --security-opt seccomp=unconfined --env container=docker"
    options += " --security-opt apparmor=unconfined --tmpfs /run:noexec --tmpfs /tmp:exec --entrypoint sh"
    return subprocess.check_output(["docker", "run", *options.split(), image, "-ec", INIT], text=True).strip()
