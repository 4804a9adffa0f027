"""link.py BROWSER: links the browser into the places where Playwright would have downloaded its own."""

import re
import sys
from pathlib import Path

from playwright.sync_api import Error, sync_playwright


def main(browser: str) -> None:
    with sync_playwright() as playwright:
        # It has one program for each mode, and tells where the headless one belongs only by missing it.
        for headless in (True, False):
            try:
                playwright.chromium.launch(headless=headless)
            except Error as error:
                missing = re.search(r"Executable doesn't exist at (\S+)", error.message)
                if missing is None:
                    raise
                place = Path(missing[1])
                place.parent.mkdir(parents=True)
                place.symlink_to(browser)


if __name__ == "__main__":
    main(*sys.argv[1:])
