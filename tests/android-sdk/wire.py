"""The emulator's two ports, as the real adb speaks to them."""

import contextlib
import secrets
import socket
import struct
import threading
from collections.abc import Callable
from pathlib import Path

CHUNK = 256 << 10


def listen(port: int, talk: Callable[[socket.socket], None]) -> None:
    server = socket.create_server(("127.0.0.1", port))

    def answer(connection: socket.socket) -> None:
        with connection, contextlib.suppress(ConnectionError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            talk(connection)

    def accept() -> None:
        while True:
            threading.Thread(target=answer, args=(server.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def serve_console(port: int, kill: Callable[[], None] | None) -> None:
    token = Path.home() / ".emulator_console_auth_token"
    if not token.exists():
        token.write_text(secrets.token_hex(8))

    def talk(connection: socket.socket) -> None:
        connection.sendall(b"Android Console: Authentication required\r\nOK\r\n")
        trusted = False
        for line in map(str.strip, connection.makefile()):
            if line == f"auth {token.read_text()}":
                trusted = True
                connection.sendall(b"Android Console: type 'help' for a list of commands\r\nOK\r\n")
            elif line == "quit":
                return
            elif line == "kill" and trusted and kill:
                connection.sendall(b"OK: killing emulator, bye bye\r\nOK\r\n")
                kill()
            else:
                connection.sendall(b"KO: unknown command, try 'help'\r\n")

    listen(port, talk)


def serve_adb(port: int, run: Callable[[str], tuple[int, bytes]]) -> None:
    def output_of(service: str) -> bytes | None:
        kind, _, command = service.partition(":")
        if kind == "exec":
            return run(command)[1]
        if kind.startswith("shell,v2"):
            status, text = run(command)
            return struct.pack("<BI", 2 if status else 1, len(text)) + text + struct.pack("<BIB", 3, 1, status)
        return None

    def talk(connection: socket.socket) -> None:
        def send(verb: bytes, first: int, second: int, body: bytes = b"") -> None:
            check = sum(body) if verb == b"CNXN" else 0
            inverse = int.from_bytes(verb, "little") ^ 0xFFFFFFFF
            connection.sendall(struct.pack("<4s5I", verb, first, second, len(body), check, inverse) + body)

        # A stream has the same number on both sides. Each piece of its output waits for an OKAY.
        unsent: dict[int, memoryview] = {}

        def go_on(stream: int) -> None:
            rest = unsent.pop(stream)
            if rest:
                send(b"WRTE", stream, stream, bytes(rest[:CHUNK]))
                unsent[stream] = rest[CHUNK:]
            else:
                send(b"CLSE", stream, stream)

        incoming = connection.makefile("rb")
        while len(header := incoming.read(24)) == 24:
            verb, stream, _, length, _, _ = struct.unpack("<4s5I", header)
            body = incoming.read(length)
            if verb == b"CNXN":
                send(b"CNXN", 0x01000001, CHUNK, b"device::ro.product.name=sdk_gphone64_x86_64;features=shell_v2")
            elif verb == b"OPEN" and (output := output_of(body.rstrip(b"\0").decode())) is not None:
                send(b"OKAY", stream, stream)
                unsent[stream] = memoryview(output)
                go_on(stream)
            elif verb == b"OPEN":
                send(b"CLSE", 0, stream)
            elif verb == b"WRTE":
                send(b"OKAY", stream, stream)
            elif verb == b"OKAY" and stream in unsent:
                go_on(stream)
            elif verb == b"CLSE":
                unsent.pop(stream, None)

    listen(port, talk)
    # A server that runs already is told; one that starts later finds the port by itself.
    with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", 5037)) as server:
        request = f"host:emulator:{port}"
        server.sendall(f"{len(request):04x}{request}".encode())
