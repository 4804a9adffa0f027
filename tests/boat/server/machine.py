"""What a sandbox really is here: a fork of a look-alike of boat's base, with the agent as its command."""

import contextlib
import fcntl
import filecmp
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from .protocol import Refusal

AGENT = (Path(__file__).parent / "agent.py").read_text()
BASE = Path(__file__).parent.parent / "base"
# Outlives the tests, so that the base is bootstrapped once.
WORKSHOP = Path(f"/var/tmp/tmpl-boat-look-alike-{os.getuid()}")

# systemd takes over the cgroup that it is in, so that must hold none of the host's processes, which show as 0.
INIT = """
mount -t cgroup2 none /sys/fs/cgroup
while read -r pid; do [ "$pid" != 0 ]; done </sys/fs/cgroup/cgroup.procs
exec /sbin/init
"""
AFTER_BOOT = """
until [ -e /run/dbus/system_bus_socket ]; do sleep 0.1; done
systemctl -q is-system-running --wait
exec "$@"
"""


def copy_if_changed(source: str, target: str) -> None:
    """Other servers are reading these files."""
    if not os.path.exists(target) or not filecmp.cmp(source, target, shallow=False):
        shutil.copy(source, target)


class Base:
    def __init__(self, tmpl: str, template: str) -> None:
        self.template = template
        self.command = [tmpl, "-C", str(WORKSHOP / "project"), "--backend", "local", "--quiet"]
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("TMPL_")}
        self.environment |= {"TMPL_HOME": str(WORKSHOP / "home"), "TMPL_APT_SNAPSHOT": "off"}
        WORKSHOP.mkdir(exist_ok=True)
        with (WORKSHOP / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            shutil.copytree(BASE, WORKSHOP / "project", copy_function=copy_if_changed, dirs_exist_ok=True)
            # The mirror may have moved on since the lock was made.
            if not self.tmpl("build", template) and not (
                self.tmpl("lock", "--update") and self.tmpl("build", template)
            ):
                sys.exit("cannot build the look-alike of boat's base")
        self.image = self.import_image() if template == "full" else None

    def import_image(self) -> str:
        export = [*self.command, "export", self.template, "--format", "rootfs", "--output", "-"]
        with subprocess.Popen(export, env=self.environment, stdout=subprocess.PIPE) as tar:
            return subprocess.check_output(["docker", "import", "-"], stdin=tar.stdout, text=True).strip()

    def close(self) -> None:
        if self.image:
            subprocess.run(["docker", "image", "rm", self.image], check=True, stdout=subprocess.DEVNULL)

    def tmpl(self, *words: str) -> bool:
        done = subprocess.run(
            [*self.command, *words], env=self.environment, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        if done.returncode:
            sys.stderr.buffer.write(done.stderr)
        return done.returncode == 0


class Machine:
    def __init__(self, base: Base, network: bool) -> None:
        self.container = None
        if not base.image:
            options = ["--sudo", "--user", "root", *(["--network"] if network else [])]
            enter = [*base.command, "run", base.template, *options, "--"]
        else:
            self.container = boot_container(base.image)
            enter = ["docker", "exec", "--interactive", self.container, "sh", "-c", AFTER_BOOT, "sh"]
        self.process = subprocess.Popen(
            [*enter, "python3", "-IBS", "-c", AGENT],
            env=base.environment,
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
    """A `local` fork cannot run systemd or Docker. This one has only its loopback, and nothing of the host's."""
    options = "--detach --pull never --network none --add-host snapshot.ubuntu.com:127.0.0.1 --cgroupns private"
    options += " --cap-add SYS_ADMIN --cap-add NET_ADMIN --security-opt seccomp=unconfined --env container=docker"
    options += " --security-opt apparmor=unconfined --tmpfs /run:exec --tmpfs /tmp:exec --entrypoint sh"
    return subprocess.check_output(["docker", "run", *options.split(), image, "-ec", INIT], text=True).strip()
