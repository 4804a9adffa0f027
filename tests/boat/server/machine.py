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


def copy_if_changed(source: str, target: str) -> None:
    """Other servers are reading these files."""
    if not os.path.exists(target) or not filecmp.cmp(source, target, shallow=False):
        shutil.copy(source, target)


class Base:
    def __init__(self, tmpl: str, template: str, backend: str) -> None:
        self.template = template
        self.command = [tmpl, "-C", str(WORKSHOP / "project"), "--backend", backend, "--quiet"]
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

    def tmpl(self, *words: str) -> bool:
        done = subprocess.run(
            [*self.command, *words], env=self.environment, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        if done.returncode:
            sys.stderr.buffer.write(done.stderr)
        return done.returncode == 0


class Machine:
    def __init__(self, base: Base, network: bool) -> None:
        options = ["--sudo", "--user", "root", *(["--network"] if network else [])]
        self.process = subprocess.Popen(
            [*base.command, "run", base.template, *options, "--", "python3", "-IBS", "-c", AGENT],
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
