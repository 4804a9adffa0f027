"""Projects that are large in one way each, and projects past a limit."""

from pathlib import Path

from rig import write
from workload import busybox

RENDERED = "step = [{ copy = { from = 'page.j2', to = '/opt/page', render = true } }]\n"
ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}BODY{% endfor %}{% endfor %}"


def chain(length: int) -> dict[str, str]:
    """Each template stands on the one before, and the first reads `first.txt`."""
    files = {
        "first.txt": "1\n",
        "templates/t0.toml": "from = 'busybox'\nstep = [{ copy = { from = 'first.txt', to = '/opt/' } }]\n",
    }
    step = "step = [{ run = 'true', network = false }]\n"
    return files | {f"templates/t{number}.toml": f"from = 't{number - 1}'\n{step}" for number in range(1, length)}


def sharing(templates: int, files: int) -> dict[str, str]:
    """Each template copies the same files to a place of its own."""
    shared = {f"shared/{number // 100}/{number}.txt": f"{number}\n" for number in range(files)}
    text = "from = 'busybox'\nstep = [{ copy = { from = 'shared', to = '/opt/NUMBER' } }]\n"
    return shared | {f"templates/t{number}.toml": text.replace("NUMBER", str(number)) for number in range(templates)}


def siblings(templates: int, steps: int) -> dict[str, str]:
    """No two have a step in common."""
    step = "[[step]]\nrun = 'echo {} >>/opt/n'\nnetwork = false\n"
    return {
        f"templates/t{number}.toml": "from = 'busybox'\n" + step.format(number) * steps for number in range(templates)
    }


def app(text: str, page: str = "") -> dict[str, str]:
    return {"templates/app.toml": f"from = 'busybox'\n{text}", "page.j2": page}


def past_a_limit() -> dict[str, dict[str, str]]:
    return {
        "180,000 steps": app("[[step]]\nrun = 'true'\n" * 180_000),
        "180,000 checks": app("[[check]]\nrun = 'true'\n" * 180_000),
        "180,000 packages": app(f"[[step]]\npackages = {[f'p{number}' for number in range(180_000)]}\n"),
        "a chain of 271 templates": chain(271),
        "endless output": app(RENDERED, ENDLESS.replace("BODY", "x" * 100)),
        "endless work": app(RENDERED, ENDLESS.replace("BODY", "")),
        "50,000 `not`s": app(f"[[step]]\nrun = 'true'\nwhen = '{'not ' * 50_000}true'\n"),
    }


def project_of(folder: Path, files: dict[str, str]) -> Path:
    write(folder, files)
    busybox(folder)
    return folder
