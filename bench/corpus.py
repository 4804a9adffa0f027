"""Scores `tmpl trace` on the checkouts in $TMPL_CORPUS, against what real runs of their scripts read."""

import argparse
import json
import os
import re
import resource
import statistics
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from corpus_sandbox import MOUNT
from corpus_truth import Truth, files, truths

# Not all, since a trace of the whole project leaves out a few links and private files.
WHOLE = 0.95
PATIENCE = 120


@dataclass
class Entry:
    checkout: Path
    files: set[str]
    truth: Truth

    def __str__(self) -> str:
        setting = self.truth.setting
        flags = [f"--root {Path(self.checkout.name, setting.project)}"]
        flags += [f"--mount {setting.mount}"] * (setting.mount != MOUNT) + [f"--cwd {setting.cwd}"] * (
            setting.cwd != "."
        )
        flags += [f"--env {name}={value}" for name, value in setting.variables.items()]
        return f"{self.truth.script} {' '.join(flags)} (exit {self.truth.code})"


@dataclass
class Score:
    entry: Entry
    seconds: float
    error: str | None = None
    # Each with the line that made it one, and why.
    inputs: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def missed(self) -> set[str]:
        return set() if self.error else self.entry.truth.read - self.inputs.keys()

    @property
    def unread(self) -> set[str]:
        """Only a complete run shows that a file is not needed."""
        return self.entry.files - self.entry.truth.read if self.entry.truth.complete and not self.error else set()

    @property
    def needless(self) -> set[str]:
        return self.unread & self.inputs.keys()

    @property
    def is_whole(self) -> bool:
        return len(self.entry.truth.read) < WHOLE * len(self.entry.files) <= len(self.inputs)


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def placed(place: dict[str, object], text: str) -> str:
    return f"{place['file']}:{place['line']}: {text}"


def score(tmpl: str, flags: list[str], entry: Entry) -> Score:
    command = [tmpl, "trace", f"./{entry.truth.script}", "--json", *flags]
    setting = entry.truth.setting
    command += ["--root", str(entry.checkout / setting.project), "--mount", setting.mount, "--cwd", setting.cwd]
    for name, value in setting.environment.items():
        command += ["--env", f"{name}={value}"]
    before = cpu_seconds()
    try:
        done = subprocess.run(command, capture_output=True, check=False, timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        return Score(entry, PATIENCE, f"no answer in {PATIENCE} s")
    result = Score(entry, cpu_seconds() - before)
    answer = json.loads(done.stdout or "{}")
    if done.returncode:
        result.error = answer["error"]["message"] if answer else f"exit {done.returncode}: {done.stderr[-300:]!r}"
        return result
    for path in entry.files.intersection(answer["inputs"]):
        wide, last = answer["reasons"][path]["widened"], answer["reasons"][path]["chain"][-1]
        if wide:
            result.inputs[path] = placed(wide["place"], f"widened to `{wide['pattern']}`: {wide['because']}")
        else:
            result.inputs[path] = placed(last["place"], last["verb"])
    result.warnings = [placed(warning["place"], warning["message"]) for warning in answer["warnings"]]
    return result


def share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({part / (whole or 1):.1%})"


def needless(scores: list[Score]) -> str:
    return share(sum(len(one.needless) for one in scores), sum(len(one.unread) for one in scores))


def summarise(scores: list[Score]) -> None:
    traced = [one for one in scores if not one.error]
    judged = [one for one in scores if one.unread]
    refused = [one for one in scores if one.error]
    # The entry script is left out, since it cannot be missed.
    read = sum(len(one.entry.truth.read - {one.entry.truth.script}) for one in traced)
    missing = sum(bool(one.missed) for one in traced)
    median = statistics.median([len(one.needless) / len(one.unread) for one in judged] or [0])
    warnings = sum(len(one.warnings) for one in traced)
    rows = {
        "missed files, of those read": f"{share(sum(len(one.missed) for one in traced), read)}, in {missing} entries",
        "needless files, of those not read": needless(judged),
        "  without the entries that widen": needless([one for one in judged if not one.is_whole]),
        "  of the inputs": share(sum(len(one.needless) for one in judged), sum(len(one.inputs) for one in judged)),
        "  median of an entry": f"{median:.1%}",
        "  complete runs with none": share(sum(not one.needless for one in judged), len(judged)),
        "entries that widen to the whole project": share(sum(one.is_whole for one in traced), len(scores)),
        "entries refused": f"{len(refused)}, of which {sum(one.entry.truth.complete for one in refused)} are complete",
        "warnings": f"{warnings:,}, in {sum(bool(one.warnings) for one in traced)} entries",
        "slowest trace, in CPU time": f"{max(one.seconds for one in scores):.2f} s",
    }
    for name, figure in rows.items():
        print(f"  {name:<42}{figure}", flush=True)


def commonest(causes: list[str], count: int) -> list[str]:
    return [f"{times} × {cause}" for cause, times in Counter(causes).most_common(count)]


def list_worst(scores: list[Score], count: int) -> None:
    def section(title: str, size: Callable[[Score], float], causes: Callable[[Score], list[str]]) -> None:
        print(f"\n  {title}")
        for one in sorted(filter(size, scores), key=size, reverse=True)[:count]:
            print(f"  {size(one):>7.4g}  {one.entry}")
            for cause in causes(one):
                print(f"             {cause[:240]}")

    def missed(one: Score) -> list[str]:
        return [path + " (tested for)" * (path in one.entry.truth.tested) for path in sorted(one.missed)[:5]]

    def unread_inputs(one: Score) -> list[str]:
        return commonest([one.inputs[path] for path in sorted(one.inputs.keys() - one.entry.truth.read)], 3)

    section("missed", lambda one: len(one.missed), missed)
    section("needless", lambda one: len(one.needless), unread_inputs)
    section("the whole project", lambda one: one.is_whole * len(one.inputs), unread_inputs)
    section("refused", lambda one: bool(one.error) * len(one.entry.truth.read), lambda one: [str(one.error)])
    section("warnings", lambda one: len(one.warnings), lambda one: one.warnings[:3])
    section("seconds", lambda one: one.seconds, lambda _: [])
    print("\n  kinds of warning")
    kinds = [re.sub("`[^`]*`", "…", text.split(": ", 1)[1]) for one in scores for text in one.warnings]
    for kind in commonest(kinds, count):
        print(f"    {kind}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench corpus", description=__doc__)
    parser.add_argument("--worst", type=int, metavar="N", help="list the N worst entries by each figure, with causes")
    parser.add_argument("--only", default="", metavar="TEXT", help="take only the checkouts with TEXT in their names")
    parser.add_argument("--level", choices=["unwatched", "watched"], help="score only this level of the tracer")
    options = parser.parse_args()
    tmpl, corpus = os.environ["TMPL"], os.environ.get("TMPL_CORPUS")
    if not corpus:
        sys.exit("set TMPL_CORPUS to a folder of git checkouts; see docs/benchmarks.md")

    entries = []
    for checkout in sorted(git.parent for git in Path(corpus).resolve().glob("*/.git")):
        if options.only in checkout.name:
            tracked = files(checkout)
            entries += [Entry(checkout, truth.setting.inside(tracked), truth) for truth in truths(checkout, tracked)]
    if not entries:
        sys.exit(f"{corpus} has no such git checkout with a shell script; see docs/benchmarks.md")
    complete = [entry for entry in entries if entry.truth.complete]
    reading = sum(len(entry.truth.read) > 1 for entry in complete)
    print(f"{len(entries)} entries in {len({entry.checkout for entry in entries})} checkouts")
    print(f"{len(complete)} complete runs, of which {reading} read more than their script")

    levels: dict[str, list[str]] = {"unwatched": []}
    if b"--watched" in subprocess.run([tmpl, "trace", "--help"], check=True, capture_output=True).stdout:
        levels["watched"] = ["--watched"]
    elif options.level == "watched":
        sys.exit(f"{tmpl} has no `trace --watched`")
    for level in [options.level] if options.level else levels:
        print(f"\n{level}", flush=True)
        scores = [score(tmpl, levels[level], entry) for entry in entries]
        summarise(scores)
        if options.worst:
            list_worst(scores, options.worst)


if __name__ == "__main__":
    main()
