"""What the benchmarks share: a scratch folder, Docker with BuildKit, and a stopwatch."""

import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

TMPL = shlex.quote(os.environ["TMPL"])
# Every image of this run is in this repository.
IMAGES = f"tmpl.local/bench-{os.getpid()}"


def sh(command: str, folder: Path) -> str:
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", command], cwd=folder, capture_output=True, text=True, check=False
    )
    if done.returncode:
        sys.exit(f"`{command}` failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return done.stdout


def write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder on a real disk, with a store of its own. It and this run's images go at the end."""
    with tempfile.TemporaryDirectory(prefix="tmpl-bench.", dir="/var/tmp") as name:
        folder = Path(name)
        os.environ.update(TMPL_HOME=str(folder / "home"), DOCKER_BUILDKIT="1")
        try:
            yield folder
        finally:
            label = f"label=tmpl.bench={os.getpid()}"
            sh(f"{docker()} image prune --all --force --filter {label}", folder)


@cache
def docker() -> str:
    """The first `docker` that can drive BuildKit. From version 23 on, that takes the buildx plug-in."""
    for program in sh("type -ap docker", Path("/")).split():
        asked = subprocess.run([program, "build", "--help"], capture_output=True, text=True, check=False)
        if "--secret" in asked.stdout:
            return program
    sys.exit("no `docker` here can drive BuildKit; install docker-buildx")


def docker_import(tarball: str, tag: str, folder: Path) -> None:
    sh(f"{docker()} import --change 'LABEL tmpl.bench={os.getpid()}' {tarball} {IMAGES}:{tag}", folder)


def seconds(command: str, folder: Path, runs: int, before: str = "true", warm: int = 1) -> float:
    """The median time, by hyperfine. `before` and a flush of the disk precede each run, and are not timed."""
    with tempfile.NamedTemporaryFile() as results:
        timer = ["hyperfine", "--warmup", str(warm), "--runs", str(runs), "--export-json", results.name]
        shell = "bash" if "&&" in command else "none"
        prepare = shlex.join(["bash", "-ec", f"{before}; sync"])
        sh(shlex.join([*timer, "--shell", shell, "--prepare", prepare, "--show-output", command]), folder)
        return float(json.loads(Path(results.name).read_text())["results"][0]["median"])


def in_turns(ours: str, theirs: str, folder: Path) -> tuple[float, float]:
    """The medians of two quick commands. They take turns, so that a busy spell of the host slows both."""
    rounds = [(seconds(ours, folder, 20), seconds(theirs, folder, 4)) for _ in range(21)]
    return statistics.median(mine for mine, _ in rounds), statistics.median(peer for _, peer in rounds)


def mebibytes(command: str, folder: Path, before: str = "true") -> float:
    """The most memory that any one process of the command took."""
    return int(sh(f"{before}; command time -f %M {command} 2>&1 >/dev/null | tail -n 1", folder)) / 1024


def shown(time: float) -> str:
    return f"{time * 1000:.1f} ms" if time < 1 else f"{time:.1f} s"


def compare(work: str, ours: float, peer: str, theirs: float, bar: float) -> None:
    ratio = f"{theirs / ours:.1f} times (bar {bar:g})"
    print(f"{work:<34} tmpl {shown(ours):>9}   {peer:<22}{shown(theirs):>9}   {ratio}", flush=True)
