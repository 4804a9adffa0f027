"""Finds the project files that a run read, in what strace recorded of its successful calls."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from corpus_sandbox import HANDED_A_FOLDER

CALL = re.compile(r"(\d+) +(\w+)\((.*)\) += \d+(?:<(.*)>)?$")
# A path, after the folder that it starts from if the call takes one.
PATH = re.compile(r'(?:(AT_FDCWD|\d+)<([^>]*)>, )?"((?:[^"\\]|\\.)*)"')
TESTS = {"access", "faccessat", "faccessat2", "lstat", "newfstatat", "stat", "statx"}


@dataclass
class Call:
    process: str
    name: str
    arguments: str
    paths: list[str]
    # Where the descriptor that it returned leads.
    opened: str | None


@dataclass
class Reads:
    opened: set[str] = field(default_factory=set)
    # Tested for or followed as a link, and never opened.
    tested: set[str] = field(default_factory=set)
    # A stand-in got a folder of the project, so the real program might have read more.
    handed_a_folder: bool = False


def unescaped(text: str) -> str:
    return os.fsdecode(text.encode("latin-1").decode("unicode_escape").encode("latin-1")) if "\\" in text else text


def calls(record: Path) -> Iterator[Call]:
    """With absolute paths. A call that does not show its working folder may have to wait for one that does."""
    folders: dict[str, str] = {}
    waiting: defaultdict[str, list[Call]] = defaultdict(list)
    with record.open(encoding="latin-1") as lines:
        for match in filter(None, map(CALL.match, lines)):
            process, name, arguments, opened = match.groups()
            if name in ("chdir", "fchdir"):
                folders.pop(process, None)
                waiting.pop(process, None)
                continue
            paths = []
            for descriptor, folder, path in PATH.findall(arguments)[: 2 if name.startswith("rename") else 1]:
                if descriptor == "AT_FDCWD":
                    folders[process] = unescaped(folder)
                if path:
                    paths.append(os.path.join(unescaped(folder), unescaped(path)))
                if path == HANDED_A_FOLDER:
                    paths.append(unescaped(folder))
            if not paths:
                continue
            call = Call(process, name, arguments, paths, opened and unescaped(opened))
            if process in folders:
                for ready in [*waiting.pop(process, []), call]:
                    ready.paths = [os.path.join(folders[process], path) for path in ready.paths]
                    yield ready
            elif all(map(os.path.isabs, paths)):
                yield call
            else:
                waiting[process].append(call)


def resolve(project: Path, mount: str, path: str, follow: bool) -> list[str]:
    """The project's links on the way to a path, and then the path itself, each as the guest names it."""
    links: list[str] = []
    reached, rest = "/", path.split("/")
    while rest:
        reached = os.path.normpath(os.path.join(reached, rest.pop(0)))
        if reached.startswith(f"{mount}/") and (rest or follow) and len(links) < 40:
            on_host = project / reached.removeprefix(f"{mount}/")
            if on_host.is_symlink():
                links.append(reached)
                target = os.readlink(on_host)
                reached, rest = "/" if os.path.isabs(target) else os.path.dirname(reached), target.split("/") + rest
    return [*links, reached]


def reads(record: Path, project: Path, mount: str, files: set[str]) -> Reads:
    """A file counts until the run replaces or removes it."""
    intact = {f"{mount}/{file}": file for file in files}
    found = Reads()
    testers: defaultdict[str, set[str]] = defaultdict(set)
    listed: set[tuple[str, str]] = set()

    def gone(path: str, process: str) -> None:
        # `cp` and `rm` look at what they are about to destroy.
        if path in intact:
            testers[intact.pop(path)].discard(process)

    for call in calls(record):
        if call.paths[0] == HANDED_A_FOLDER:
            found.handed_a_folder |= f"{call.paths[-1]}/".startswith(f"{mount}/")
            continue
        follow = "NOFOLLOW" not in call.arguments and not call.name.startswith(
            ("lstat", "readlink", "unlink", "rename")
        )
        *links, path = resolve(project, mount, call.paths[0], follow)
        path = call.opened or path
        for link in intact.keys() & links if links else []:
            testers[intact[link]].add(call.process)
        if call.name.startswith("rename"):
            if path in intact:
                found.opened.add(intact.pop(path))
            gone(resolve(project, mount, call.paths[-1], follow=False)[-1], call.process)
        elif call.name.startswith("unlink") or call.name == "creat" or "O_TRUNC" in call.arguments:
            gone(path, call.process)
        elif path not in intact:
            if call.opened and "O_PATH" not in call.arguments:
                listed.add((call.process, path))
        elif call.name.startswith("execve") or (call.opened and not re.search("O_WRONLY|O_PATH", call.arguments)):
            found.opened.add(intact[path])
        # To look at the entries of a folder that one has listed is part of the listing.
        elif call.name.startswith("readlink") or (
            call.name in TESTS and (call.process, os.path.dirname(path)) not in listed
        ):
            testers[intact[path]].add(call.process)
    found.tested = {file for file, processes in testers.items() if processes} - found.opened
    return found
