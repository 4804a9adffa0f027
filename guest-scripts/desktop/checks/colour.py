"""colour.py RRGGBB PIXELS FILE: fails unless at least that many pixels are close to that colour."""

import sys

from PIL import Image

# xterm rounds a colour to its palette, and VNC may compress.
TOLERANCE = 24


def main(colour: str, least: str, path: str) -> None:
    wanted = bytes.fromhex(colour)
    picture = Image.open(path).convert("RGB")
    found = 0
    for count, pixel in picture.getcolors(picture.width * picture.height) or []:
        if isinstance(pixel, tuple) and all(abs(a - b) <= TOLERANCE for a, b in zip(pixel, wanted, strict=True)):
            found += count
    if found < int(least):
        sys.exit(f"{path} has {found} pixels of #{colour}, and should have {least}")


if __name__ == "__main__":
    main(*sys.argv[1:])
