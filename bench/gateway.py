"""What the gateway costs: pip and cargo on the open network, recorded and replayed; and its memory for a huge body."""

import json
import shutil
import statistics
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from rig import TMPL, mebibytes, scratch, sh, shown, write

ROUNDS = 9
GIGABYTES = 5
PACKAGES = "flask requests rich pydantic httpx pytest pyyaml"
CRATES = """anyhow = "1"
axum = "0.8"
clap = { version = "4", features = ["derive"] }
rayon = "1"
regex = "1"
serde_json = "1"
toml = "0.8"
uuid = "1"
"""
WORK = {
    "pip": f"/opt/v/bin/pip install -q {PACKAGES}",
    "cargo": "cd /opt/c && cargo fetch -q --locked",
}
COUNT = {"pip": "/opt/v/bin/pip freeze | wc -l", "cargo": "ls /root/.cargo/registry/cache/* | wc -l"}
TOOLS = f"""from = "debian"
[[step]]
packages = ["ca-certificates", "cargo", "curl", "python3-venv"]
[[step]]
run = '''
python3 -m venv /opt/v
cargo new -q /opt/c && cd /opt/c
printf %s '{CRATES}' >>Cargo.toml
cargo generate-lockfile -q && rm -r /root/.cargo
'''
"""


def step_seconds(folder: Path, name: str) -> float:
    """The step's own time, which includes the gateway's start and the search for its certificate."""
    sh(f"sync; {TMPL} build --force {name}", folder)
    return float(json.loads(sh(f"{TMPL} show {name} --json", folder))["steps"][0]["seconds"])


def times(folder: Path, tool: str) -> None:
    step = f'from = "tools"\n[[step]]\nrun = "{WORK[tool]}"\n'
    write(
        folder,
        {"templates/open.toml": f"{step}network = true\nhost_certificates = true\n", "templates/pinned.toml": step},
    )
    seen: dict[str, list[float]] = {"open": [], "record": [], "replay": []}
    for turn in range(ROUNDS + 1):
        for way in ["open", "record", "replay"] if turn % 2 else ["record", "replay", "open"]:
            if way == "record":
                (folder / "templates/pinned.lock").unlink(missing_ok=True)
            seen[way].append(step_seconds(folder, "open" if way == "open" else "pinned"))
    # The first round warms the registry's own cache.
    plain, record, replay = (statistics.median(seconds[1:]) for seconds in seen.values())
    count = sh(f"{TMPL} run pinned -- sh -c '{COUNT[tool]}'", folder).strip()
    changes = (f"{shown(time)} ({time / plain - 1:+.0%})" for time in (record, replay))
    print("{}, {} packages: open {}, recorded {}, replayed {}".format(tool, count, shown(plain), *changes), flush=True)


class Zeros(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(GIGABYTES * 10**9))
        self.end_headers()
        for _ in range(GIGABYTES * 1000):
            self.wfile.write(bytes(10**6))

    def log_message(self, *_: object) -> None:
        pass


def memory(folder: Path) -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Zeros)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    run = f"test $(curl -fsS https://files.example.org/huge | wc -c) = {GIGABYTES * 10**9}"
    mirror = f'[mirrors]\n"https://files.example.org" = "http://127.0.0.1:{server.server_port}"\n'
    write(
        folder,
        {
            "tmpl.toml": f'project = "bench"\n{mirror}',
            "templates/huge.toml": f'from = "tools"\n[[step]]\nrun = "{run}"\n',
        },
    )
    for way in ("recorded", "replayed", "fetched again"):
        if way == "fetched again":
            shutil.rmtree(folder / "home/downloads")
        peak = mebibytes(f"{TMPL} build --force huge", folder)
        print(f"{GIGABYTES} GB {way}: {peak:.0f} MiB", flush=True)
    sh(f"{TMPL} status --check huge", folder)
    server.shutdown()


def main() -> None:
    with scratch() as folder:
        image = 'bootstrap = { distribution = "debian", suite = "trixie" }\n'
        write(folder, {"tmpl.toml": 'project = "bench"\n', "images/debian.toml": image, "templates/tools.toml": TOOLS})
        sh(f"{TMPL} build tools", folder)
        for part in sys.argv[1:] or [*WORK, "memory"]:
            if part == "memory":
                memory(folder)
            else:
                times(folder, part)


if __name__ == "__main__":
    main()
