"""Stands in for the Android inside the emulator: a few shell commands and a screen."""

import math
import secrets
import struct
import time
import zlib

SSAID = "/data/system/users/0/settings_ssaid.xml"
BARS = [(230, 57, 70), (241, 250, 238), (42, 157, 143), (29, 53, 87)]


class Android:
    def __init__(self, screen: tuple[int, int], memory: dict[str, str] | None, lag: float) -> None:
        self.width, self.height = screen
        self.lag = lag
        self.memory = memory or {"secure android_id": secrets.token_hex(8), SSAID: secrets.token_hex(8)}
        self.booted_at = math.inf if "half booted" in self.memory else time.monotonic() + (0 if memory else 0.5)
        self.completed_at = self.booted_at  # the property outlives a `stop`

    def serving(self) -> bool:
        return time.monotonic() > self.booted_at + self.lag

    def freeze(self) -> dict[str, str]:
        return self.memory if self.serving() else {"half booted": "yes"}

    def run(self, command: str) -> tuple[int, bytes]:
        """Returns the status and the output."""
        match command.replace("'", "").split():
            case ["getprop", "sys.boot_completed"]:
                return 0, b"1\n" if time.monotonic() > self.completed_at else b"\n"
            case ["su", "0", "stop"]:
                self.booted_at = math.inf
            case ["su", "0", "start"]:
                self.memory.setdefault(SSAID, secrets.token_hex(8))
                self.booted_at = time.monotonic() + 0.2
            case ["su", "0", "rm", "-f", *paths]:
                # A running Android writes its stores back from memory.
                for path in paths if self.booted_at == math.inf else []:
                    self.memory.pop(path, None)
            case ["su", "0", "cat", path] if path in self.memory:
                return 0, self.memory[path].encode()
            case ["service", "check", "input"]:
                return 0, b"Service input: found\n" if self.serving() else b"Service input: not found\n"
            case [_, *_] if not self.serving():
                return 20, b"cmd: Can't find service\n"
            case ["pm", "path", "android"]:
                return 0, b"package:/system/framework/framework-res.apk\n"
            case ["am", "wait-for-broadcast-idle"]:
                return 0, b"All broadcast queues are idle!\n"
            case ["settings", "get", table, key]:
                return 0, f"{self.memory.get(f'{table} {key}', 'null')}\n".encode()
            case ["settings", "put", table, key, value]:
                self.memory[f"{table} {key}"] = value
            case ["screencap"]:
                return 0, struct.pack("<4I", self.width, self.height, 1, 1) + b"".join(self.rows())
            case ["screencap", "-p"]:
                return 0, self.png()
            case _:
                return 127, f"/system/bin/sh: {command}: inaccessible or not found\n".encode()
        return 0, b""

    def rows(self) -> list[bytes]:
        """Bars that swap part of the way down, so that a picture that is flipped or has its colours mixed up shows."""
        top, bottom = (
            b"".join(bytes((*bar, 255)) * (self.width // len(bars)) for bar in bars) for bars in (BARS, BARS[::-1])
        )
        return [top if y < self.height // 3 else bottom for y in range(self.height)]

    def png(self) -> bytes:
        def chunk(body: bytes) -> bytes:
            return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

        head = b"IHDR" + struct.pack(">2I5B", self.width, self.height, 8, 6, 0, 0, 0)
        data = b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in self.rows()), 1)
        return b"\x89PNG\r\n\x1a\n" + chunk(head) + chunk(data) + chunk(b"IEND")
