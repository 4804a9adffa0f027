"""What the watch costs: the same steps without it and under each method, ptrace beside it, and its memory."""

import json
import shlex
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

from growth import project_of
from rig import TMPL, mebibytes, scratch, sh, shown, write

UNWATCHED = f"{shlex.join([sys.executable, str(Path(__file__).resolve().with_name('unwatched.py'))])} {TMPL}"
WAYS = {"plain": f"{UNWATCHED} build", "mount": f"{TMPL} build", "calls": f"{TMPL} build --keep-failed"}
ROUNDS = 3
C_FILES = 500
MAKEFILE = "CFLAGS = -O2 -Iinclude\nall: $(patsubst %.c,%.o,$(wildcard src/*.c))\n"
HEADERS = "".join(f"#include <{name}.h>\n" for name in ("errno", "stdio", "stdlib", "string", "unistd"))
FUNCTION = """
int fNAME(const char *text, struct table *table) {
    for (size_t i = 0; i < strlen(text); i++) {
        if (text[i] % SEED == 0) table->rows[i % ROWS] += atoi(text + i);
        else if (snprintf(table->name, sizeof table->name, "%zu", i) < 0) return errno;
    }
    return table->rows[SEED % ROWS];
}
"""
MILLION = {
    "in the guest": "mkdir /m; cd /m; seq 1000000 | xargs touch; seq 1000000 | xargs cat; cd /; rm -r /m",
    "among its inputs": "cd $TMPL_SRC; seq 1000000 | xargs touch; seq 1000000 | xargs cat",
    "that are absent": "cd $TMPL_SRC; seq 1000000 | sed 's,$,/x,' | xargs cat 2>/dev/null || true",
}


def c_tree(functions: int) -> dict[str, str]:
    def source(number: int) -> str:
        bodies = (FUNCTION.replace("NAME", f"{number}_{n}").replace("SEED", str(n + 3)) for n in range(functions))
        return f'{HEADERS}#include "table.h"\n{"".join(bodies)}'

    table = "#define ROWS 64\nstruct table { int rows[ROWS]; char name[32]; };\n"
    return {"Makefile": MAKEFILE, "include/table.h": table} | {f"src/{n}.c": source(n) for n in range(C_FILES)}


def step_times(folder: Path, name: str, ways: list[str], edited: str) -> dict[str, list[float]]:
    """The medians of each step, in each of these ways. They take turns, and turns in going first.

    Each build follows an edit to the file `edited`, so the steps run from the first that reads it.
    """
    seen: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for turn in range(ROUNDS):
        for way in ways[:: 1 if turn % 2 else -1]:
            sh(f"echo '# edit' >>{edited}; sync; {WAYS[way]} {name}", folder)
            for step in json.loads(sh(f"{TMPL} show {name} --json", folder))["steps"]:
                if not step["cached"]:
                    seen[step["name"], way].append(step["seconds"])
    # A host with no watch has layers of its own, so its first build also runs the steps before.
    steps = [step for step, _ in list(seen) if all(len(seen[step, way]) == ROUNDS for way in ways)]
    return {step: [statistics.median(seen[step, way]) for way in ways] for step in steps}


def report(work: str, plain: float, *watched: float) -> None:
    others = "".join(f"{shown(it):>10}{it / plain - 1:>+8.1%}" for it in watched)
    print(f"{work:<48}{shown(plain):>10}{others}", flush=True)


def timed(command: str, folder: Path) -> float:
    sh("rm -f src/*.o; sync", folder)
    began = time.perf_counter()
    sh(command, folder)
    return time.perf_counter() - began


def under_ptrace(folder: Path) -> None:
    """The same build on the host and with its compiler, under the quickest tracer that uses ptrace."""
    make = "make -s -j2"
    commands = [make, f"strace -f --seccomp-bpf -e trace=%file,getdents64 -o /dev/null {make}"]
    rounds = [[timed(command, folder) for command in commands] for _ in range(ROUNDS)]
    report("  on the host, and under strace --seccomp-bpf", *map(statistics.median, zip(*rounds, strict=True)))


def c_builds(folder: Path) -> None:
    sh(f"{TMPL} init project && {TMPL} -C project build linux", folder)
    project = folder / "project"
    for name, functions in (("ordinary", 6), ("tiny", 1)):
        write(project / name, c_tree(functions))
        step = f"[[step]]\nname = 'make'\nrun = 'make -s -j2'\ncwd = '{name}'\nnetwork = false\n"
        write(project, {f"templates/{name}.toml": f"from = 'linux'\n{step}"})
        report(
            f"make -j2 of {C_FILES} {name} C files", *step_times(project, name, list(WAYS), f"{name}/Makefile")["make"]
        )
    under_ptrace(project / "tiny")


def templates(folder: Path) -> None:
    sh(f"{TMPL} init shipped && {TMPL} -C shipped build desktop browser", folder)
    for name, script in (("desktop", "desktop/fetch"), ("browser", "browser/install"), ("linux", "linux/setup")):
        times = step_times(folder / "shipped", name, ["plain", "mount"], f"guest-scripts/{script}.sh")
        for step, pair in times.items():
            report(f"  {step}", *pair)
        report(f"the steps of {name}", *map(sum, zip(*times.values(), strict=True)))


def memory(folder: Path) -> None:
    for number, (where, lines) in enumerate(MILLION.items()):
        step = f"[[step]]\nrun = '''{lines}'''\nnetwork = false\n"
        project = project_of(folder / f"million-{number}", {"templates/app.toml": f"from = 'busybox'\n{step}"})
        print(f"a million files {where}: {mebibytes(f'{TMPL} build --quiet app', project):.0f} MiB", flush=True)


PARTS = {"c": c_builds, "templates": templates, "memory": memory}
with scratch() as top:
    print(f"{'':<48}{'plain':>10}{'mount':>10}{'calls':>18}")
    for part in sys.argv[1:] or PARTS:
        PARTS[part](top)
