"""Measures `tmpl trace` against its bars, beside `bash -n`, which only parses the same scripts."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

SCRIPT = """\
#!/usr/bin/env bash
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
. "$TMPL_SRC/lib.sh"
name=$(basename "$0" .sh)
case $(uname -m) in
x86_64) arch=amd64 ;;
*) arch=arm64 ;;
esac
"""
PARAGRAPH = """\
# Installs one more part, unless an earlier run has left it in place.
if [ ! -e "/opt/$name/part{n}" ]; then
    log "installing part {n} for $arch"
    apt-get install -y --no-install-recommends "lib$name-{n}" "${{name}}-data"
    install -D -m 644 "$here/../site.conf" "/etc/$name/{n}.conf"
fi
"""

DEEP = 10_000
HOSTILE = {
    "recursion": "f() { g x$1; }; g() { f y$1; f z$1; }; f",
    "a cycle of source": ". ./main.sh; . ./main.sh",
    "10,000 nested brackets": "( " * DEEP + ":" + " )" * DEEP,
    "10,000 nested substitutions": "echo $(" * DEEP + ":" + ")" * DEEP,
    "10,000 nested case": "case $(x) in x) " * DEEP + ":" + "\nesac" * DEEP,
    "60 undecided branches": "if x; then n=${n}a; else n=${n}b; fi\n" * 60 + 'cat "/etc/$n"',
    "a billion turns": "for i in {1..1000}; do " * 3 + "cat main.sh" + "; done" * 3,
}


@dataclass
class Cost:
    milliseconds: float
    mebibytes: float
    lines: int


def measure(command: list[str], folder: Path, runs: int) -> Cost:
    """The quickest of several runs. GNU time starts the command, so that Python's memory is not counted."""
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    done = subprocess.run(["time", "-f", "%M", *command], cwd=folder, check=True, capture_output=True)
    return Cost(min(times) * 1000, int(done.stderr.split()[-1]) / 1024, len(done.stdout.splitlines()))


def write_project(folder: Path, scripts: int) -> None:
    (folder / "parts").mkdir(parents=True)
    (folder / "site.conf").write_text("")
    (folder / "lib.sh").write_text('log() { echo "$*" >&2; }\n')
    (folder / "main.sh").write_text('for part in "$TMPL_SRC"/parts/*.sh; do "$part"; done\n')
    text = SCRIPT + "".join(PARAGRAPH.format(n=n) for n in range(6))
    for n in range(scripts):
        (folder / f"parts/p{n:04}.sh").write_text(text)
    (folder / "all.bash").write_text(text * scripts)


def report(what: str, cost: Cost, bar: str) -> None:
    print(f"{what:<36}{cost.milliseconds:>9.1f} ms{cost.mebibytes:>7.0f} MiB   {bar}", flush=True)


def bench(trace: list[str], scratch: Path) -> None:
    costs = {}
    for scripts, bar in [(40, "bar: 15 ms"), (500, ""), (5000, "bar: 1.5 s")]:
        folder = scratch / str(scripts)
        write_project(folder, scripts)
        os.sync()
        runs = 20 if scripts == 40 else 3
        costs[scripts] = measure(trace, folder, runs)
        if costs[scripts].lines != scripts + 3:
            sys.exit(f"the trace of {scripts} scripts has {costs[scripts].lines} inputs")
        report(f"{scripts} scripts of 2 KB", costs[scripts], bar)
        report("  bash -n on the same text", measure(["bash", "-n", "all.bash"], folder, runs), "")
    slower = costs[5000].milliseconds / costs[500].milliseconds
    larger = costs[5000].mebibytes / costs[500].mebibytes
    print(f"ten times the scripts: {slower:.1f} times the time, {larger:.1f} times the memory   bar: 12")

    for n in range(100_000):
        path = scratch / f"40/unrelated/{n // 1000}/{n}"
        if n % 1000 == 0:
            path.parent.mkdir(parents=True)
        path.touch()
    os.sync()
    report("40 scripts among 100,000 files", measure(trace, scratch / "40", 20), "bar: as without them")

    (scratch / "hostile").mkdir()
    for what, text in HOSTILE.items():
        (scratch / "hostile/main.sh").write_text(text + "\n")
        report(what, measure(trace, scratch / "hostile", 1), "bar: 2 s, 256 MiB")


with tempfile.TemporaryDirectory() as scratch:
    bench([os.environ["TMPL"], "trace", "main.sh"], Path(scratch))
