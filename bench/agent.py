"""Commands and copies in a fork beside Docker's own, and their cost among many forks, templates and inputs."""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from growth import project_of, sharing
from rig import IMAGES, TMPL, compare, docker, docker_import, scratch, sh, shown, write

BACKENDS = ["local", "docker"]
OPEN_FILES = 64


class Cost(NamedTuple):
    seconds: float
    cpu: float

    def __str__(self) -> str:
        return f"{shown(self.seconds):>9}, {shown(self.cpu):>9} of CPU"


def cost(command: str) -> Cost:
    """Of one run, with no shell. The CPU time is that of the command and of the children that it waits for."""
    with tempfile.TemporaryFile() as printed:
        began = time.perf_counter()
        child = subprocess.Popen(shlex.split(command), stdin=subprocess.DEVNULL, stdout=printed, stderr=printed)
        _, child.returncode, used = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        if child.returncode:
            printed.seek(0)
            sys.exit(f"`{command}` failed:\n{printed.read().decode(errors='replace')[-4000:]}")
    return Cost(seconds, used.ru_utime + used.ru_stime)


def median(costs: list[Cost]) -> Cost:
    return Cost(statistics.median(it.seconds for it in costs), statistics.median(it.cpu for it in costs))


def take_turns(commands: list[str], rounds: int) -> list[Cost]:
    """The median of each, after one round to warm up. A busy spell of the host slows them all."""
    costs = [[cost(command) for command in commands] for _ in range(scaled(rounds) + 1)]
    return [median(list(runs)) for runs in zip(*costs[1:], strict=True)]


def scaled(number: int) -> int:
    return max(1, round(number * float(arguments.scale)))


def report(work: str, result: object) -> None:
    print(f"{work:<50}{result}", flush=True)


@contextmanager
def built(
    name: str, backend: str = "local", files: dict[str, str] | None = None, binary: str = TMPL, template: str = "app"
) -> Iterator[str]:
    """Gives the words that call tmpl in a new project. Its forks and images go at the end."""
    folder, project = top / f"{name}-{backend}", f"bench-{os.getpid()}-{name}"
    project_of(folder, {"templates/app.toml": "from = 'busybox'\n"} | (files or {}))
    write(folder, {"tmpl.toml": f"project = '{project}'\nbackend = '{backend}'\n"})
    sh("git init --quiet && git add --all", folder)
    tmpl = f"{binary} -C {folder}"
    try:
        sh(f"{tmpl} build {template}", top)
        yield tmpl
    finally:
        sh(f"{tmpl} rm --all", top)
        if backend == "docker":
            tags = sh(f"{docker()} images --format '{{{{.Repository}}}}:{{{{.Tag}}}}'", top).split()
            ours = [tag for tag in tags if tag.startswith((f"tmpl.local/{project}:", f"tmpl.local/{project}/"))]
            sh(f"echo {' '.join(ours)} | xargs -r {docker()} rmi", top)


def fork(tmpl: str, template: str = "app") -> str:
    return sh(f"{tmpl} fork {template} --lease 20m", top).strip()


@contextmanager
def beside_docker(name: str) -> Iterator[dict[str, tuple[str, str]]]:
    """The program and the id of a fork on each backend, and under `peer` of a plain container on the same base."""
    with built(name, "local") as local, built(name, "docker") as on_docker:
        docker_import("images/busybox.tar", name, top / f"{name}-local")
        container = sh(f"{docker()} run --detach --network none {IMAGES}:{name} sleep 1200", top).strip()
        try:
            yield {"local": (local, fork(local)), "docker": (on_docker, fork(on_docker)), "peer": (docker(), container)}
        finally:
            sh(f"{docker()} rm --force {container}", top)


def start() -> None:
    binaries = [TMPL, *(shlex.quote(os.path.abspath(it)) for it in arguments.against)]
    for backend, rounds in (("local", 300), ("docker", 15)):
        # Each has a project of its own, since a build of one tmpl may be stale to another.
        with ExitStack() as stack:
            calls = [stack.enter_context(built(f"start{n}", backend, binary=it)) for n, it in enumerate(binaries)]
            costs = take_turns([f"{tmpl} run app -- true" for tmpl in calls], rounds)
        for binary, result in zip(binaries, costs, strict=True):
            report(f"fork and run true on {backend}", f"{result}   {binary}")


def execute() -> None:
    with beside_docker("exec") as guests:
        commands = [f"{guests[backend][0]} exec {guests[backend][1]} -- true" for backend in BACKENDS]
        *ours, peer = take_turns([*commands, f"{docker()} exec {guests['peer'][1]} true"], 60)
    for backend, result in zip(BACKENDS, ours, strict=True):
        compare(f"exec true on {backend}", result.seconds, "docker exec", peer.seconds, 5)


def round_trip(program: str, guest: str, source: Path, check: bool) -> list[tuple[Cost, int]]:
    """Copies in, and out again. Each comes with the peak memory of the command, in KiB."""
    memory, back, results = top / "memory", top / "back", []
    for paths in (f"{source} {guest}:/opt/copy", f"{guest}:/opt/copy {back}"):
        taken = cost(f"/usr/bin/time -f %M -o {memory} {program} cp {paths}")
        results.append((taken, int(memory.read_text())))
    if check:
        sh(f"diff --recursive {source} {back}", top)
    dashes = "" if program == docker() else "--"
    sh(f"rm -r {back}; {program} exec {guest} {dashes} rm -r /opt/copy; sync", top)
    return results


def copy() -> None:
    count, size = scaled(10_000), scaled(1024)
    write(top / "small", {f"{number // 100}/{number}.txt": f"{number:7}\n" * 128 for number in range(count)})
    sh(f"head -c {size}M /dev/urandom >large; sync", top)
    with beside_docker("copy") as guests:
        for what, source in ((f"{count:,} files", top / "small"), (f"{size:,} MiB", top / "large")):
            rounds = [{who: round_trip(*it, source, check=n == 0) for who, it in guests.items()} for n in range(3)]
            for way, direction in enumerate(["in", "out"]):
                times = {who: median([trips[who][way][0] for trips in rounds]).seconds for who in guests}
                for backend in BACKENDS:
                    peak = max(trips[backend][way][1] for trips in rounds) / 1024
                    work = f"{what} {direction}, {backend}: {peak:.0f} MiB"
                    compare(work, times[backend], "docker cp", times["peer"], 1)
    (top / "large").unlink()


def growth() -> None:
    templates, inputs = scaled(500), scaled(30_000)
    with (
        built("plain") as plain,
        built("templates", files=sharing(templates - 1, 1)) as wide,
        built("inputs", files=sharing(1, inputs), template="t0") as deep,
    ):
        build = json.loads(sh(f"{deep} run t0 --json -- true", top))["build"]
        commands = {
            "exec, 1 template and no input": f"{plain} exec {fork(plain)} -- true",
            f"exec, {templates:,} templates": f"{wide} exec {fork(wide)} -- true",
            f"exec, {inputs:,} inputs": f"{deep} exec {fork(deep, 't0')} -- true",
            "run, no input": f"{plain} run app -- true",
            f"run, {inputs:,} inputs": f"{deep} run t0 -- true",
            f"run NAME@BUILD, {inputs:,} inputs": f"{deep} run t0@{build} -- true",
            f"git diff-files, {inputs:,} files": f"git -C {top}/inputs-local diff-files --quiet",
        }
        for work, result in zip(commands, take_turns(list(commands.values()), 20), strict=True):
            report(work, result)


def forks() -> None:
    for backend, most, rounds in (("local", scaled(300), 40), ("docker", scaled(30), 5)):
        with built("forks", backend) as tmpl:
            for count in sorted({1, max(1, most // 10), most}):
                among = f"{count} running on {backend}"
                ids = [fork(tmpl) for _ in range(count)]
                in_fork, fresh = take_turns([f"{tmpl} exec {ids[0]} -- true", f"{tmpl} run app -- true"], rounds)
                report(f"{among}: exec", in_fork)
                report(f"{among}: run", fresh)
                if count > OPEN_FILES:
                    limited = f"(ulimit -n {OPEN_FILES}; {tmpl} ps && {tmpl} exec {ids[0]} -- true) >/dev/null"
                    verdict = sh(f"{limited} && echo work || echo fail", top).strip()
                    report(f"{among}: ps and exec, ulimit -n {OPEN_FILES}", verdict)
                report(f"{among}: rm --all", cost(f"{tmpl} rm --all"))
                if backend == "local":
                    report(f"{among}: rm by ids", cost(f"{tmpl} rm {' '.join(fork(tmpl) for _ in range(count))}"))


PARTS: dict[str, Callable[[], None]] = {"start": start, "exec": execute, "copy": copy, "growth": growth, "forks": forks}

parser = argparse.ArgumentParser(prog="scripts/bench agent", description=__doc__)
parser.add_argument("part", nargs="?", choices=PARTS, help="run only this one")
parser.add_argument(
    "--against", action="append", default=[], metavar="BINARY", help="another tmpl, which takes turns in `start`"
)
parser.add_argument("--scale", type=float, default=1, help="multiplies every count and size")
arguments = parser.parse_args()

with scratch() as top:
    for part in [arguments.part] if arguments.part else PARTS:
        print(f"-- {part}", flush=True)
        PARTS[part]()
