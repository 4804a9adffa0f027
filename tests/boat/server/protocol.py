"""The shapes that every route shares: a request, a refusal, ids and times."""

import random
from dataclasses import dataclass
from datetime import UTC, datetime
from email.message import Message


class Refusal(Exception):
    def __init__(
        self, status: int, code: str, message: str = "", retry_after: int | None = None, **details: object
    ) -> None:
        self.status, self.code, self.message = status, code, message or code
        self.retry_after, self.details = retry_after, details

    def body(self, extras_on_top: bool) -> dict:
        said = {"status": self.status, "code": self.code, "message": self.message}
        on_top, below = (self.details, {}) if extras_on_top else ({}, self.details)
        error = said | {"details": {"error": self.code, **below}}
        return {
            "ok": False,
            "type": "sandbox.error",
            **said,
            **on_top,
            "error": error,
            "requestId": f"req_{digits(32)}",
        }


class Misuse(Refusal):
    """Something that a correct client never does, even where boat would put up with it. It fails the test."""

    def __init__(self, message: str, status: int = 400, code: str = "invalid_request") -> None:
        super().__init__(status, code, message)


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, list[str]]
    headers: Message
    raw: bytes
    body: dict

    @property
    def from_tmpl(self) -> bool:
        return self.headers.get("user-agent", "").startswith("tmpl/")

    def get(self, name: str, default: str = "") -> str:
        return self.query.get(name, [default])[0]


def ok(kind: str, http: int = 200, /, **fields: object) -> tuple[int, dict]:
    return http, {"ok": True, "type": kind, **fields}


def digits(count: int, alphabet: str = "0123456789abcdef") -> str:
    return "".join(random.choices(alphabet, k=count))


def iso(moment: float | None) -> str | None:
    if moment is None:
        return None
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
