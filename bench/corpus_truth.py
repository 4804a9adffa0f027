"""Chooses a checkout's entry scripts, runs them, and keeps what each one read."""

import hashlib
import json
import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

from corpus_reads import reads
from corpus_sandbox import MOUNT, Setting, is_vacant, make_root, run

NEAREST_THE_TOP = 4
ENTRIES = 16
SHEBANG = re.compile(r"#! *(\S*/(?:env +)?(?:ba|da)?sh)\b *(-\w+)?")
ASIDE = re.compile(r"(^|/)(\.[^/]*|tests?|spec|docs?|examples?|vendor)/")
SOURCED = re.compile(r"^\s*(?:source|\.) .*?([\w.-]+)[\"']?\s*$", re.MULTILINE)
REACHES_OUT = re.compile(r"^\s*(source|\.|(sudo )?cp) |BASH_SOURCE|dirname", re.MULTILINE)
UNDER_A_VARIABLE = re.compile(r"\$\{?([A-Z][A-Z_0-9]+)\}?\"?/([\w./-]+)")
ABSOLUTE = re.compile(r"(?<![\w./-])(?:/\.?[\w-][\w.-]*)+")
NOT_FOUND = re.compile("No such file|not found")


@dataclass
class Truth:
    script: str
    setting: Setting
    complete: bool
    opened: list[str]
    tested: list[str]
    code: int
    last_output: str

    @property
    def read(self) -> set[str]:
        return {*self.opened, *self.tested}


def git(checkout: Path, *arguments: str) -> str:
    return os.fsdecode(subprocess.run(["git", "-C", checkout, *arguments], check=True, stdout=subprocess.PIPE).stdout)


def files(checkout: Path) -> set[str]:
    """Tracked files and links, without submodules."""
    paths = {name: checkout / name for name in git(checkout, "ls-files", "-z").split("\0")}
    return {name for name, path in paths.items() if path.is_symlink() or path.is_file()}


def entries(checkout: Path, tracked: set[str]) -> dict[str, list[str]]:
    """The scripts that the rule in docs/benchmarks.md chooses, each with its interpreter."""
    texts = {}
    for name in tracked:
        if not (checkout / name).is_symlink() and not ASIDE.search(name):
            with (checkout / name).open(errors="replace") as file:
                start = file.read(100)
                if SHEBANG.match(start) or (name.endswith(".sh") and not start.startswith("#!")):
                    texts[name] = start + file.read()
    libraries = {name for text in texts.values() for name in SOURCED.findall(text)}
    scripts = [name for name in texts if os.path.basename(name) not in libraries]
    scripts.sort(key=lambda name: (not REACHES_OUT.search(texts[name]), hashlib.sha256(os.fsencode(name)).digest()))
    top = sorted(scripts, key=lambda name: name.count("/"))[:NEAREST_THE_TOP]
    chosen = {}
    for name in sorted(list(dict.fromkeys(top + scripts))[:ENTRIES]):
        shebang = SHEBANG.match(texts[name])
        chosen[name] = " ".join(shebang.groups("")).split() if shebang else ["bash"]
    return chosen


def folders_with(tail: str, tracked: set[str]) -> list[str]:
    """The folders in which the path `tail` is a file."""
    return sorted(name.removesuffix(tail).rstrip("/") or "." for name in tracked if f"/{name}".endswith(f"/{tail}"))


def with_variables(script: str, text: str, tracked: set[str]) -> Setting:
    """Where a script names `$LIB/log.sh` and never sets `LIB`, that is the folder in which most such names exist."""
    votes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name, tail in UNDER_A_VARIABLE.findall(text):
        if name not in (*Setting().environment, "PWD") and f"{name}=" not in text:
            votes[name].update(folders_with(tail, tracked))
    variables = {}
    for name, count in votes.items():
        ranked = [(times, len(os.path.commonpath([folder, script])), folder) for folder, times in count.items()]
        if ranked:
            variables[name] = os.path.normpath(f"{MOUNT}/{max(ranked)[-1]}")
    return Setting(variables=variables)


def at_its_own_mount(root: Path, script: str, output: str, tracked: set[str]) -> Setting:
    """Where a run did not find `/kit/lib/log.sh`, the folder above the script that has `lib/log.sh` goes to /kit."""
    for line in filter(NOT_FOUND.search, output.splitlines()):
        for path in ABSOLUTE.findall(line):
            parts = path.split("/")
            for cut in range(2, len(parts)):
                mount, tail = "/".join(parts[:cut]), "/".join(parts[cut:])
                for folder in folders_with(tail, tracked):
                    if Path(script).is_relative_to(folder) and is_vacant(root, mount) and not path.startswith(MOUNT):
                        return Setting(project=folder, mount=mount)
    return Setting()


def observe(root: Path, checkout: Path, tracked: set[str], script: str, interpreter: list[str]) -> Truth:
    """Nothing says how a script is meant to be run, so this tries a few ways and keeps the run that got furthest."""
    tries: list[Truth] = []

    def attempt(setting: Setting) -> str:
        if any(setting == truth.setting for truth in tries):
            return ""
        path = os.path.relpath(script, setting.project)
        with run(root, checkout, setting, [*interpreter, f"{setting.mount}/{path}"]) as done:
            found = reads(done.calls, checkout / setting.project, setting.mount, setting.inside(tracked))
        complete = done.code == 0 and not found.handed_a_folder
        tries.append(
            Truth(path, setting, complete, sorted(found.opened), sorted(found.tested), done.code, done.output[-500:])
        )
        return done.output

    output = attempt(Setting())
    if tries[0].code > 0 or NOT_FOUND.search(output):
        attempt(Setting(cwd=os.path.dirname(script) or "."))
        attempt(with_variables(script, (checkout / script).read_text(errors="replace"), tracked))
        attempt(at_its_own_mount(root, script, output, tracked))
    return max(tries, key=lambda truth: (len(truth.read), truth.complete))


def truths(checkout: Path, tracked: set[str]) -> list[Truth]:
    """Kept beside the checkout, for as long as that stays at its commit."""
    kept, root = checkout.parent / ".truth" / f"{checkout.name}.json", checkout.parent / ".root"
    commit = git(checkout, "rev-parse", "HEAD").strip()
    if kept.exists() and (known := json.loads(kept.read_text()))["commit"] == commit:
        return [Truth(**{**truth, "setting": Setting(**truth["setting"])}) for truth in known["runs"]]
    print(f"running the scripts of {checkout.name}", file=sys.stderr)
    make_root(root)
    runs = [observe(root, checkout, tracked, *entry) for entry in entries(checkout, tracked).items()]
    kept.parent.mkdir(exist_ok=True)
    partial = kept.with_suffix(f".{os.getpid()}")
    partial.write_text(json.dumps({"commit": commit, "runs": list(map(asdict, runs))}, indent=1))
    partial.rename(kept)
    return runs
