"""All of the internet that a sandbox has: `downloads.test:8912`, which leads to a test's server on the loopback.

On the small base, so does `snapshot.ubuntu.com:80`.
The sandbox's agent passes each connection to a socket in a folder that every machine has mounted.
"""

import contextlib
import socket
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

FOLDER = tempfile.TemporaryDirectory(prefix="tmpl-boat-internet.")


def pump(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def relay(inner: socket.socket, port: int | None) -> None:
    with inner:
        if port:
            with socket.create_connection(("127.0.0.1", port)) as outer:
                threading.Thread(target=pump, args=(inner, outer), daemon=True).start()
                pump(outer, inner)


def serve(port: Callable[[], int | None]) -> None:
    path = Path(FOLDER.name, "socket")
    listener = socket.create_server(str(path), family=socket.AF_UNIX)
    path.chmod(0o666)
    path.parent.chmod(0o755)
    while True:
        threading.Thread(target=relay, args=(listener.accept()[0], port()), daemon=True).start()
