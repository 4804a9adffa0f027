"""drive.py PICTURE: fills in a form on a local server, with Playwright's defaults."""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from playwright.sync_api import expect, sync_playwright

PAGE = """<!doctype html><meta charset="utf-8"><body style="margin: 3em; font: 32px sans-serif">
<label>Name <input style="font: inherit"></label> <button style="font: inherit">Greet</button>
<p role="status"></p>
<script>
  document.querySelector("button").onclick = async () => {
    const answer = await fetch("/", { method: "POST", body: document.querySelector("input").value });
    document.querySelector("p").textContent = await answer.text();
  };
</script>"""


class Site(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.answer(PAGE)

    def do_POST(self) -> None:
        self.answer(f"Hello, {self.rfile.read(int(self.headers['Content-Length'])).decode()} 👋")

    def answer(self, text: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(text.encode())


def main(picture: str) -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Site)
    Thread(target=server.serve_forever, daemon=True).start()
    with sync_playwright() as playwright, playwright.chromium.launch() as browser:
        page = browser.new_page()
        page.set_default_timeout(120_000)
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        page.get_by_label("Name").fill("Zoë")
        page.get_by_role("button", name="Greet").click()
        expect(page.get_by_role("status")).to_have_text("Hello, Zoë 👋", timeout=60_000)
        page.screenshot(path=picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
