"""Time and memory at ten times the scripts, the templates and a layer's size, with 100 forks, and past limits."""

import sys
from pathlib import Path

from growth import chain, past_a_limit, project_of, sharing, siblings
from rig import TMPL, mebibytes, scratch, seconds, sh, shown, write
from workload import busybox, edit, project, template


def report(work: str, command: str, folder: Path, runs: int, before: str = "true") -> None:
    time, memory = seconds(f"{TMPL} {command}", folder, runs, before), mebibytes(f"{TMPL} {command}", folder, before)
    print(f"{work:<44}{shown(time):>10}{memory:>6.0f} MiB", flush=True)


def once(work: str, command: str, folder: Path, code: int = 0, before: str = "true") -> None:
    """For what is slow or must fail: one run, with its CPU time and the size of what it prints."""
    timed = f"command time -o ../cost -f '%e %U %S %M %x' {TMPL} {command} >../printed || true"
    time, user, system, memory, exit_code = map(float, sh(f"{before}; {timed}; tail -n 1 ../cost", folder).split())
    if exit_code != code:
        sys.exit(f"{work}: `{command}` exited with {exit_code:.0f}")
    printed = (folder / "../printed").stat().st_size
    costs = (
        f"{shown(time):>10}{memory / 1024:>6.0f} MiB{user + system:>8.2f} s of CPU{printed / 1024:>8.0f} KiB printed"
    )
    print(f"{work:<44}{costs}", flush=True)


def memory_in_use(folder: Path) -> float:
    """All of the host's, the kernel's own included, once its caches are dropped. In MiB."""
    sh("sync; sleep 3; echo 3 >/proc/sys/vm/drop_caches", folder)
    fields = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    sizes = {name: int(size) for name, size, *_ in fields}
    return (sizes["MemTotal:"] - sizes["MemAvailable:"]) / 1024


with scratch() as top:
    for scripts in (40, 400):
        folder = top / f"scripts-{scripts}"
        project(folder, scripts)
        report(f"{scripts} scripts: nothing changed", "build app", folder, 30)
        report(f"{scripts} scripts: every step", "build app", folder, 10, edit("lib.sh"))

    for templates in (20, 200):
        folder = top / f"templates-{templates}"
        project(folder, 40)
        for number in range(1, templates):
            own = f"[[step]]\nscript = 'own/{number}.sh'\nnetwork = false\n"
            write(
                folder, {f"templates/t{number}.toml": template() + own, f"own/{number}.sh": f"echo {number} >/opt/n\n"}
            )
        sh(f"{TMPL} build", folder)
        report(f"{templates} templates of 40 scripts: status", "status --check", folder, 20)

    for size in (100, 1000):
        folder = top / f"layer-{size}"
        step = f"head -c {size << 20} /dev/urandom >/opt/big"
        write(folder, {"templates/app.toml": f"from = 'busybox'\nstep = [{{ run = '{step}' }}]\n"})
        busybox(folder)
        report(f"a layer of {size} MiB: build", "build --force", folder, 3)
        report(f"a layer of {size} MiB: export", "export app -o app.tar", folder, 3)

    folder = top / "scripts-40"
    before = memory_in_use(folder)
    forks = sh(f"for _ in {{1..100}}; do {TMPL} fork app --lease 5m; done", folder).split()
    each = (memory_in_use(folder) - before) / len(forks)
    sh(f"for id in {' '.join(forks)}; do {TMPL} exec $id -- true; {TMPL} rm $id; done", folder)
    print(f"{len(forks)} forks at once: {each:.1f} MiB each")

    for number, (what, files) in enumerate(past_a_limit().items()):
        once(f"{what}: refusal", "build", project_of(top / f"refused-{number}", files), code=2)

    folder = project_of(top / "siblings", siblings(100, 10))
    once("100 templates of 10 steps, 1,024 files: build", "build", folder, before="ulimit -n 1024")

    folder = project_of(top / "sharing", sharing(200, 3000))
    once("200 templates of 3,000 files: first status", "status", folder)
    sh(f"{TMPL} build", folder)
    once("200 templates of 3,000 files: built, status", "status --check", folder)

    for length in (20, 200):
        folder = project_of(top / f"chain-{length}", chain(length))
        sh(f"{TMPL} build && echo 2 >first.txt", folder)
        once(f"a stale chain of {length}: status --json", "status --json", folder)
