"""Prints a host name as DNS spells it."""

import sys

import idna  # type: ignore[import-not-found, unused-ignore]

print(idna.encode(sys.argv[1]).decode())
