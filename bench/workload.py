"""Three steps that read scripts of 2 KB on a BusyBox base, as a tmpl project, a Dockerfile and a Packer template."""

import json
from pathlib import Path

from rig import IMAGES, sh, write

STEPS = ["system", "tools", "service"]
CHECK = "test -s /opt/out/system && test -s /opt/out/tools && test -s /opt/out/service"

LIBRARY = 'record() { echo "$2" >>"/opt/out/$1"; }\n'
MAIN = """\
set -eu
here=$(dirname "$0")
. "$here/../lib.sh"
mkdir -p /opt/out
for part in "$here"/parts/*.sh; do . "$part"; done
"""
PARAGRAPH = """\
# Writes one setting, unless the base has brought its own.
name={step}-{part}-{number}
if [ ! -e "/etc/$name.conf" ]; then
    record {step} "$name=${{value:-default}}"
fi
"""


def padded(text: str) -> str:
    return text + "# A line of comment that brings the script to its size.\n" * ((2048 - len(text)) // 56)


def busybox(folder: Path) -> None:
    sh(
        """mkdir -p images base/{bin,etc,opt,root,tmp}
        cp /bin/busybox base/bin/
        for applet in $(/bin/busybox --list | grep -vx busybox); do ln -s busybox "base/bin/$applet"; done
        echo root:x:0:0::/root:/bin/sh >base/etc/passwd
        tar -C base -cf images/busybox.tar . && rm -r base""",
        folder,
    )
    write(folder, {"tmpl.toml": "", "images/busybox.toml": "rootfs = 'images/busybox.tar'\n"})


def template() -> str:
    steps = "".join(f"[[step]]\nscript = 'scripts/{step}/main.sh'\nnetwork = false\n" for step in STEPS)
    return f"from = 'busybox'\n{steps}[[check]]\nrun = '{CHECK}'\n"


def project(folder: Path, scripts: int) -> None:
    files = {"scripts/lib.sh": padded(LIBRARY), "templates/app.toml": template()}
    files |= {f"scripts/{step}/main.sh": padded(MAIN) for step in STEPS}
    for part in range(scripts - len(STEPS) - 1):
        step = STEPS[part % len(STEPS)]
        paragraphs = (PARAGRAPH.format(step=step, part=part, number=number) for number in range(8))
        files[f"scripts/{step}/parts/{part}.sh"] = padded("".join(paragraphs))

    copies = "".join(f"COPY {step} /src/{step}\nRUN sh /src/{step}/main.sh\n" for step in STEPS)
    files["Dockerfile"] = f"FROM {IMAGES}:busybox\nCOPY lib.sh /src/\n{copies}"
    builder = {"type": "docker", "image": f"{IMAGES}:busybox", "pull": False, "commit": True}
    commands = [*(f"sh /src/{step}/main.sh" for step in STEPS), CHECK]
    provisioners = [{"type": "file", "source": "scripts", "destination": "/src"}, {"type": "shell", "inline": commands}]
    files["packer.json"] = json.dumps({"builders": [builder], "provisioners": provisioners})
    write(folder, files)
    busybox(folder)


def edit(script: str) -> str:
    """A command that changes a script in a way that no cache has seen."""
    return f'sed -i "1s/.*#.*/# $RANDOM$RANDOM/; t; 1i # edited" scripts/{script}'
