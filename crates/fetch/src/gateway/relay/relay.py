"""Serves a step's connections in a remote sandbox. It decides nothing: `mod.rs` answers each request.

The agent hands over connections on stdin, and carries frames to tmpl and back on stdout. A frame holds a line of JSON
and then some bytes. A step gets no byte of a body before all of it is here.
"""

import contextlib
import hashlib
import http.client
import io
import itertools
import json
import os
import queue
import re
import resource
import socket
import ssl
import struct
import tempfile
import threading
import time
import urllib.parse
import urllib.request
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

Message = dict[str, Any]
Headers = list[tuple[str, str]]

FRAME = struct.Struct("<BI")
CHUNK = 1 << 18
MAX_LINE = 1 << 16
# A request must fit in a frame.
MAX_HEAD, MAX_BODY = 1 << 17, 15 << 20
# An HTTP client speaks first. One that is silent on another port is waiting for a greeting.
FIRST_WORD = 5
# pip gives up on a server that is silent for 15 s.
NUDGE = 8
STALL = 60
# Bytes a second, below which tmpl's machine may do better.
SLOWEST = 50_000
OF_ARCHIVE_REQUEST = {"if-modified-since", "if-range", "range", "user-agent"}
OF_ARCHIVE_ANSWER = {"content-length", "content-range", "content-type", "last-modified", "retry-after"}


class Peer(NamedTuple):
    host: str
    port: int
    tls: bool


class Request(NamedTuple):
    method: str
    target: str
    headers: Headers
    # Absent if it was not read.
    body: bytes | None
    is_last: bool


class Tmpl:
    def __init__(self) -> None:
        self.socket = socket.socket(fileno=1)
        self.writing = threading.Lock()
        self.numbers = itertools.count()
        self.waiting: dict[int, queue.SimpleQueue[Message]] = {}

    def listen(self) -> None:
        frames = self.socket.makefile("rb")
        while header := frames.read(FRAME.size):
            line, _, data = frames.read(FRAME.unpack(header)[1]).partition(b"\n")
            message = json.loads(line)
            if answers := self.waiting.get(message["id"]):
                answers.put(message | {"data": data})

    def tell(self, kind: str, data: bytes = b"", **fields: object) -> None:
        body = json.dumps({"kind": kind, **fields}).encode() + b"\n" + data
        with self.writing:
            self.socket.sendall(FRAME.pack(1, len(body)) + body)

    @contextlib.contextmanager
    def ask(self, kind: str, data: bytes = b"", **fields: object) -> Iterator[queue.SimpleQueue[Message]]:
        """The wait for an answer ends with the step, which has a timeout."""
        number = next(self.numbers)
        answers = self.waiting[number] = queue.SimpleQueue()
        try:
            self.tell(kind, data, id=number, **fields)
            yield answers
        finally:
            del self.waiting[number]


class Response:
    """Keeps its client waiting with a byte of the head now and then."""

    def __init__(self, client: socket.socket, body: IO[bytes]) -> None:
        self.client, self.body = client, body
        self.unsent = bytearray(b"HTTP/1.1 ")
        self.has_status = False
        self.length: str | None = None
        self.lock, self.is_ready = threading.Lock(), threading.Event()
        self.nudger = threading.Thread(target=self.nudge, daemon=True)
        self.nudger.start()

    def nudge(self) -> None:
        with contextlib.suppress(OSError):
            while not self.is_ready.wait(NUDGE):
                with self.lock:
                    if self.has_status and not self.unsent:
                        self.unsent += b"x-tmpl-waiting: for the rest of the body\r\n"
                    if self.unsent:
                        self.client.sendall(bytes([self.unsent.pop(0)]))

    def begin(self, status: int, reason: str, headers: Headers) -> None:
        self.length = next((value for name, value in headers if name == "content-length"), None)
        lines = [f"{status} {reason}", *(f"{name}: {value}" for name, value in headers if name != "content-length")]
        with self.lock:
            self.unsent += "".join(f"{line}\r\n" for line in lines).encode("latin-1", "replace")
            self.has_status = True

    def send(self, request: Request, is_whole: bool) -> bool:
        """Returns whether the connection goes on. One that is not whole breaks off after its head."""
        self.is_ready.set()
        self.nudger.join()
        goes_on = is_whole and not request.is_last
        length = self.length if request.method == "HEAD" else self.body.tell() if is_whole else 1
        if length is not None:
            self.unsent += f"content-length: {length}\r\n".encode()
        try:
            self.client.sendall(self.unsent + (b"\r\n" if goes_on else b"connection: close\r\n\r\n"))
            self.body.seek(0)
            while is_whole and (chunk := self.body.read(CHUNK)):
                self.client.sendall(chunk)
        except OSError:
            return False
        return goes_on


class Relay:
    def __init__(self) -> None:
        self.tmpl = Tmpl()
        threading.Thread(target=self.tmpl.listen, daemon=True).start()
        self.lock = threading.Lock()
        self.known_settings: Message | None = None
        self.contexts: dict[str, ssl.SSLContext] = {}
        self.known_opener: urllib.request.OpenerDirector | None = None

    def settings(self) -> Message:
        with self.lock:
            if self.known_settings is None:
                with self.tmpl.ask("settings") as answers:
                    self.known_settings = answers.get()
            return self.known_settings

    def context_for(self, host: str) -> ssl.SSLContext | None:
        if host not in self.contexts:
            pem = self.settings()["certificates"].get(host)
            if pem is None:
                with self.tmpl.ask("certificate", host=host) as answers:
                    pem = answers.get()["pem"]
            if pem is None:
                return None
            context = server_context()
            with open(os.memfd_create("certificate"), "w") as file:
                print(pem, file=file, flush=True)
                context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
            self.contexts[host] = context
        return self.contexts[host]

    def secure(self, client: socket.socket, to: Peer) -> None:
        def choose(connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, _: object) -> int | None:
            nonlocal to
            to = Peer(name or to.host, to.port, True)
            if context := self.context_for(to.host):
                connection.context = context
            return None if context else ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME

        greeter = server_context()
        greeter.sni_callback = choose
        try:
            secured = greeter.wrap_socket(client, server_side=True)
        except OSError as error:
            is_old = not to.tls or "NO_SHARED" in str(error) or "UNSUPPORTED_PROTOCOL" in str(error)
            self.tmpl.tell("old_tls" if is_old else "distrust", to=to._asdict())
            return
        self.converse(secured, to)

    def converse(self, client: socket.socket, to: Peer) -> None:
        with client, client.makefile("rb") as reader:
            assert isinstance(reader, io.BufferedReader)
            client.settimeout(None if to.tls or to.port in (80, 443) else FIRST_WORD)
            try:
                start = reader.peek() if to.tls else client.recv(32, socket.MSG_PEEK)
            except TimeoutError:
                start = b"\0"
            except OSError:
                start = b""
            client.settimeout(None)
            if start.startswith(b"\x16") and not to.tls:
                self.secure(client, to)
            elif re.match(rb"[A-Z]+( |\Z)", start):
                self.serve(client, reader, to)
            elif start:
                self.tmpl.tell("not_http", host=to.host, port=to.port, transport="Tcp")
            elif to.tls:
                # Node checks the certificate only after the handshake.
                self.tmpl.tell("distrust", to=to._asdict())

    def serve(self, client: socket.socket, reader: io.BufferedReader, to: Peer) -> None:
        while True:
            try:
                request = read_request(client, reader)
                if request and request.method == "CONNECT" and not to.tls:
                    address = urllib.parse.urlsplit(f"//{request.target}")
                    to = Peer(address.hostname or to.host, address.port or 443, False)
                    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                    return self.converse(client.dup(), to)
            except (ValueError, http.client.HTTPException):
                return self.tmpl.tell("not_http", host=to.host, port=to.port, transport="Tcp")
            except OSError:
                return None
            if not request or not self.answer(client, request, to):
                return None

    def answer(self, client: socket.socket, request: Request, to: Peer) -> bool:
        # A file without a name, of which no snapshot or later step sees anything.
        with tempfile.SpooledTemporaryFile(CHUNK, dir="/tmp") as body:
            response = Response(client, body)
            try:
                if address := self.in_archive(request, to):
                    is_whole = self.pass_through(address, request, response)
                else:
                    is_whole = self.ask_tmpl(request, to, response, None)
                return response.send(request, is_whole)
            finally:
                response.is_ready.set()

    def ask_tmpl(self, request: Request, to: Peer, response: Response, failure: str | None) -> bool:
        """`failure` is why the body's public address would not do. Returns whether the body is whole."""
        fields = {"method": request.method, "target": request.target, "headers": request.headers, "to": to._asdict()}
        has_body = request.body is not None
        with self.tmpl.ask("request", request.body or b"", has_body=has_body, failure=failure, **fields) as answers:
            head = answers.get()
            if not response.has_status:
                response.begin(head["status"], head["reason"], head["headers"])
            if source := head["source"]:
                received, failure = self.fetch(source["url"], source["headers"], response)
            while (part := answers.get())["kind"] == "data":
                response.body.write(zlib.decompress(part["data"]))
        if part["kind"] == "end" and source and received != part["sha256"]:
            response.body.seek(0)
            response.body.truncate()
            return self.ask_tmpl(request, to, response, failure or "the sandbox got other bytes")
        return bool(part["kind"] == "end")

    def fetch(self, address: str, headers: Headers, response: Response) -> tuple[str | None, str | None]:
        """The body's SHA-256, or else why there is none."""
        try:
            with self.open("GET", address, headers) as upstream:
                if upstream.status >= 300:
                    return None, f"the sandbox was answered {upstream.status}"
                return receive(upstream, response, SLOWEST), None
        except (OSError, ValueError, http.client.HTTPException) as error:
            return None, f"the sandbox cannot fetch it: {error}"

    def in_archive(self, request: Request, to: Peer) -> str | None:
        """Its address, if it is of a file in apt's pinned archive, which apt itself verifies."""
        if request.method not in ("GET", "HEAD") or to.tls:
            return None
        address = request.target
        if address.startswith("/"):
            host = next((value for name, value in request.headers if name == "host"), to.host)
            address = f"http://{host}{address}" if to.port == 80 else ""
        is_plain = not re.search(r"[?#\\]|/\.\.|%2[ef]", urllib.parse.unquote(address), re.IGNORECASE)
        return address if is_plain and address.startswith(tuple(self.settings()["archives"])) else None

    def pass_through(self, address: str, request: Request, response: Response) -> bool:
        try:
            headers = [(name, value) for name, value in request.headers if name in OF_ARCHIVE_REQUEST]
            with self.open(request.method, address, headers) as upstream:
                headers = [(name.lower(), value) for name, value in upstream.headers.items()]
                response.begin(upstream.status, upstream.reason, [it for it in headers if it[0] in OF_ARCHIVE_ANSWER])
                if request.method != "HEAD":
                    receive(upstream, response, 0)
                return True
        except (OSError, ValueError, http.client.HTTPException) as error:
            if not response.has_status:
                response.begin(502, " ".join(f"tmpl: {error}".split()), [])
            return False

    def open(self, method: str, address: str, headers: Headers) -> http.client.HTTPResponse:
        """Verifies the server and follows redirects. No status is an error."""
        with self.lock:
            if self.known_opener is None:
                self.known_opener = new_opener()
        request = urllib.request.Request(address, headers={"user-agent": "tmpl-relay"} | dict(headers), method=method)
        upstream: http.client.HTTPResponse = self.known_opener.open(request, timeout=STALL)
        return upstream


class AnyStatus(urllib.request.HTTPDefaultErrorHandler):
    def http_error_default(self, _: object, response: Any, *details: object) -> Any:  # noqa: ANN401
        return response


def new_opener() -> urllib.request.OpenerDirector:
    """Without urllib's handlers for files, FTP and proxies."""
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler(context=ssl.create_default_context()))
    opener.add_handler(urllib.request.HTTPRedirectHandler())
    opener.add_handler(urllib.request.HTTPErrorProcessor())
    opener.add_handler(urllib.request.UnknownHandler())
    opener.add_handler(AnyStatus())
    return opener


def receive(upstream: http.client.HTTPResponse, response: Response, slowest: int) -> str:
    """Returns the SHA-256 of what came."""
    digest, began = hashlib.sha256(), time.monotonic()
    while chunk := upstream.read1(CHUNK):
        digest.update(chunk)
        response.body.write(chunk)
        if response.length and response.body.tell() > int(response.length):
            raise OSError("the body is too long")
        if response.body.tell() < (time.monotonic() - began - STALL) * slowest:
            raise OSError("the line is too slow")
    if upstream.length:
        raise OSError("the transfer broke off")
    return digest.hexdigest()


def server_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1", "http/1.0"])
    return context


def read_request(client: socket.socket, reader: io.BufferedReader) -> Request | None:
    """`None` if the client has hung up."""
    if not (line := reader.readline(MAX_LINE)):
        return None
    method, target, version = line.decode().split()
    fields = http.client.parse_headers(reader)
    headers = [(name.lower(), value) for name, value in fields.items()]
    if not version.startswith("HTTP/1.") or len(json.dumps(headers)) > MAX_HEAD:
        raise ValueError
    length, is_chunked = int(fields.get("content-length", 0)), "transfer-encoding" in fields
    body = None
    # A request that is refused anyway may be an upload of any size.
    if method == "POST" and 0 <= length <= MAX_BODY:
        if "expect" in fields:
            client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = read_chunks(reader) if is_chunked else reader.read(length)
    has_unread = body is None and (length != 0 or is_chunked)
    is_last = has_unread or version == "HTTP/1.0" or "close" in fields.get("connection", "").lower()
    return Request(method, target, headers, body, is_last)


def read_chunks(reader: io.BufferedReader) -> bytes | None:
    body = bytearray()
    while size := int(reader.readline(MAX_LINE).partition(b";")[0], 16):
        if not 0 < size <= MAX_BODY - len(body):
            return None
        body += reader.read(size)
        reader.readline(MAX_LINE)
    http.client.parse_headers(reader)
    return bytes(body)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    relay, agent = Relay(), socket.socket(fileno=0)
    threading.excepthook = lambda failure: relay.tmpl.tell("fault", why=str(failure.exc_value))
    threads: list[threading.Thread] = []
    while (caught := socket.recv_fds(agent, 4096, 1))[0]:
        outbound = json.loads(caught[0])
        if not caught[1]:
            relay.tmpl.tell("not_http", **outbound)
            continue
        client, to = socket.socket(fileno=caught[1][0]), Peer(outbound["host"], outbound["port"], False)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threads = [thread for thread in threads if thread.is_alive()]
        threads.append(threading.Thread(target=relay.converse, args=(client, to), daemon=True))
        threads[-1].start()
    # The step has ended, and tmpl should hear of its last connections.
    deadline = time.monotonic() + 1
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    os._exit(0)


main()
