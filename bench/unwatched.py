"""Runs a command below a seccomp listener, as some containers do. A tmpl that runs there can have no watch."""

import ctypes
import os
import platform
import struct
import subprocess
import sys

SECCOMP = {"x86_64": 317, "aarch64": 277}[platform.machine()]
SET_MODE_FILTER, NEW_LISTENER = 1, 8
RETURN, ALLOW = 0x06, 0x7FFF0000

instruction = ctypes.create_string_buffer(struct.pack("HBBI", RETURN, 0, 0, ALLOW))
program = struct.pack("HP", 1, ctypes.addressof(instruction))
if ctypes.CDLL(None, use_errno=True).syscall(SECCOMP, SET_MODE_FILTER, NEW_LISTENER, program) < 0:
    sys.exit(f"cannot install a listener: {os.strerror(ctypes.get_errno())}")
sys.exit(subprocess.call(sys.argv[1:]))
