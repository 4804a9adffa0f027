"""key.py SOCKET KEY: presses a key such as ctrl+s, as a VNC viewer would.

Not with wtype, which brings a keymap of its own: a busy window looks a shortcut up after that keymap has gone.
"""

import ctypes
import socket
import struct
import sys

from gate import SHARED, log_in, read

MODIFIERS = {"ctrl": "Control_L", "shift": "Shift_L", "alt": "Alt_L", "super": "Super_L"}
KEY_EVENT = 4
# wayvnc holds or lifts Shift to get the very symbol that it is sent.
SHIFTED = {"Tab": "ISO_Left_Tab"} | {letter: letter.upper() for letter in "abcdefghijklmnopqrstuvwxyz"}


def main(path: str, key: str) -> None:
    names = key.split("+")
    aliases = MODIFIERS | SHIFTED if "shift" in names else MODIFIERS
    library = ctypes.CDLL("libxkbcommon.so.0")
    symbols = [library.xkb_keysym_from_name(aliases.get(name, name).encode(), 0) for name in names]
    if not all(symbols):
        sys.exit(f"desktop: there is no key {key}")

    with socket.socket(socket.AF_UNIX) as server:
        log_in(server, path)
        server.sendall(SHARED)
        read(server, 24)
        for down, order in ((True, symbols), (False, symbols[::-1])):
            server.sendall(b"".join(struct.pack(">B?2xI", KEY_EVENT, down, symbol) for symbol in order))
        # wayvnc hangs up when it has taken them all.
        server.shutdown(socket.SHUT_WR)
        while server.recv(4096):
            pass


if __name__ == "__main__":
    main(*sys.argv[1:])
