"""Replays 50 ordinary commits, and counts rebuilds beside `docker build` with one COPY of the folder.

Docker rebuilds whenever the folder changes, so what its image prints says which rebuilds were needed.
"""

import json
import random
from collections import Counter
from pathlib import Path

from rig import IMAGES, TMPL, docker, docker_import, scratch, sh, write

FILES = {
    "tmpl.toml": "",
    "images/debian.toml": "bootstrap = { distribution = 'debian', suite = 'trixie' }\n",
    "templates/base.toml": "from = 'debian'\n[[step]]\npackages = ['gcc', 'libc6-dev']\n",
    "templates/app.toml": """\
from = "base"
env = { PLATFORM = "linux" }
step = [{ script = "kit/setup.sh" }]
check = [{ script = "kit/check.sh" }]
""",
    "Dockerfile": f"FROM {IMAGES}:base\nCOPY . /kit\nRUN PLATFORM=linux bash /kit/setup.sh\n",
    "kit/setup.sh": """\
set -eu
cd "$(dirname "$0")"
. "./platforms/$PLATFORM.sh"
gcc -I include -o /usr/local/bin/tool src/tool.c
echo "$setting" >/etc/tool.conf
""",
    "kit/check.sh": "tool\n",
    "kit/src/tool.c": '#include <stdio.h>\n#include "version.h"\nint main(void) { printf("%d\\n", VERSION); }\n',
    "kit/include/version.h": '#include "number.h"\n',
    "kit/include/number.h": "#define VERSION 0\n",
    "kit/platforms/linux.sh": "setting=0\n",
}
# Each kind of commit, with its share of the history and the line that it adds to a file.
KINDS = {
    "docs": (12, "kit/README.md", "Note {}."),
    "another platform's script": (10, "kit/platforms/macos.sh", "setting={}"),
    "a comment in TOML": (6, "templates/app.toml", "# note {}"),
    "a check": (7, "kit/check.sh", "test {} -gt 0"),
    "another platform's header": (5, "kit/include/darwin.h", "#define DARWIN_{} 1"),
    "a header that a header names": (5, "kit/include/number.h", "#undef VERSION\n#define VERSION {}"),
    "this platform's script": (5, "kit/platforms/linux.sh", "setting={}"),
}
READ = "sh -c 'tool; cat /etc/tool.conf'"


def with_docker(folder: Path) -> tuple[str, str]:
    image = sh(f"{docker()} build --quiet --network none --file Dockerfile kit", folder).strip()
    return image, sh(f"{docker()} run --rm --network none {image} {READ}", folder)


def with_tmpl(folder: Path) -> tuple[str, str]:
    build = json.loads(sh(f"{TMPL} build app >&2 && {TMPL} resolve app --json", folder))["build"]
    return build, sh(f"{TMPL} run app -- {READ}", folder)


with scratch() as folder:
    write(folder, FILES)
    sh(f"{TMPL} build base; {TMPL} export base --format rootfs -o base.tar", folder)
    docker_import("base.tar", "base", folder)
    history = [kind for kind, (count, _, _) in KINDS.items() for _ in range(count)]
    random.Random(1).shuffle(history)

    tally: Counter[str] = Counter()
    before = {"docker": with_docker(folder), "tmpl": with_tmpl(folder)}
    for number, kind in enumerate(history, 1):
        _, path, line = KINDS[kind]
        with (folder / path).open("a") as file:
            print(line.format(number), file=file)
        now = {"docker": with_docker(folder), "tmpl": with_tmpl(folder)}
        needed = now["docker"][1] != before["docker"][1]
        for tool, (build, printed) in now.items():
            rebuilt = build != before[tool][0]
            tally[f"{tool} rebuilds"] += rebuilt
            tally[f"{tool} needless"] += rebuilt and not needed
            tally[f"{tool} missed"] += printed != now["docker"][1]
        before = now
    print(f"{len(history)} commits:", ", ".join(f"{what} {count}" for what, count in tally.items()))
