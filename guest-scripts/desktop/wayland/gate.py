"""gate.py PORT SOCKET PASSWORD_FILE: asks for the password on loopback, and then relays to wayvnc's private socket.

wayvnc lacks classic VNC authentication, the one scheme that every client knows. Those that it has differ from
version to version, and Ubuntu 24.04's noVNC knows none of them.
"""

import contextlib
import secrets
import socket
import sys
from pathlib import Path
from threading import Thread

from Cryptodome.Cipher import DES

VERSION = b"RFB 003.008\n"
NO_AUTHENTICATION, VNC_AUTHENTICATION = b"\1", b"\2"
SHARED = b"\1"


def read(peer: socket.socket, count: int) -> bytes:
    data = peer.recv(count, socket.MSG_WAITALL)
    if len(data) < count:
        raise ConnectionResetError
    return data


def knows_password(client: socket.socket, password: bytes) -> bool:
    """RFC 6143, sections 7.1 and 7.2.2."""
    client.sendall(VERSION)
    version = read(client, len(VERSION))
    if version in (VERSION, b"RFB 003.007\n"):
        client.sendall(b"\1" + VNC_AUTHENTICATION)
        if read(client, 1) != VNC_AUTHENTICATION:
            return False
    else:
        client.sendall(VNC_AUTHENTICATION.rjust(4, b"\0"))

    challenge = secrets.token_bytes(16)
    client.sendall(challenge)
    # VNC takes each byte of the key with its bits reversed.
    key = bytes(int(f"{byte:08b}"[::-1], 2) for byte in password[:8].ljust(8, b"\0"))
    right = secrets.compare_digest(read(client, 16), DES.new(key, DES.MODE_ECB).encrypt(challenge))
    client.sendall((not right).to_bytes(4))
    if not right and version == VERSION:
        reason = b"Authentication failed"
        client.sendall(len(reason).to_bytes(4) + reason)
    return right


def log_in(server: socket.socket, path: str) -> None:
    server.connect(path)
    read(server, len(VERSION))
    server.sendall(VERSION)
    read(server, read(server, 1)[0])
    server.sendall(NO_AUTHENTICATION)
    read(server, 4)


def relay(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(ConnectionError):
        while data := source.recv(1 << 18):
            sink.sendall(data)
    # This ends the other direction too. It fails if that one has ended first.
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def serve(client: socket.socket, path: str, password: bytes) -> None:
    with client, socket.socket(socket.AF_UNIX) as server, contextlib.suppress(ConnectionResetError, BrokenPipeError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if not knows_password(client, password):
            return
        log_in(server, path)
        # A client that wants the desktop to itself would have the resident thrown out.
        read(client, 1)
        server.sendall(SHARED)
        upward = Thread(target=relay, args=(client, server))
        upward.start()
        relay(server, client)
        upward.join()


def main(port: str, path: str, password_file: str) -> None:
    password = Path(password_file).read_bytes().strip()
    # The session has a keyboard and a mouse only while wayvnc has a client, and without them windows take no
    # input from programs either. So one client stays for ever, and asks for no frames.
    resident = socket.socket(socket.AF_UNIX)
    log_in(resident, path)
    resident.sendall(SHARED)
    read(resident, 24)

    listener = socket.create_server(("127.0.0.1", int(port)))
    while True:
        Thread(target=serve, args=(listener.accept()[0], path, password), daemon=True).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
