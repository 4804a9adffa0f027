"""A strict stand-in for boat.dev: `python3 -m server TMPL [BASE]`, in tests/boat.

It prints its address and key, then takes one JSON order a line on stdin, and ends when that closes.
"""

import json
import sys
import threading
import time

from . import internet
from .account import Account, Sandbox, Snapshot
from .machine import Base, Machine
from .routes import KEY
from .web import Service


def turn(account: Account, changes: dict) -> None:
    if changes.get("list_lags"):
        account.lagging = [account.show(sandbox) for sandbox in account.sandboxes.values()]
    account.switches.turn(changes)


def plant(account: Account, fields: dict) -> str:
    """Adds somebody else's sandbox, which stopped long ago unless it is to be running."""
    sandbox = Sandbox(**{"type": "small", "ttl": None, "state": "archived", "foreign": True, **fields})
    sandbox.stopped = time.time() - 86400 if sandbox.state == "archived" else None
    account.sandboxes[sandbox.id] = sandbox
    return sandbox.id


def dump(account: Account, _: None) -> list[dict]:
    """All that tmpl has put on the account, for `load`."""
    return [
        {
            "fields": {name: getattr(sandbox, name) for name in ("id", "name", "labels", "type", "state")},
            "disk": (sandbox.snapshot or account.capture(sandbox)).disk,
            "saved": [name for name, saved in account.saved.items() if saved["sourceSandboxId"] == sandbox.id],
        }
        for sandbox in account.sandboxes.values()
    ]


def load(account: Account, dumped: list[dict]) -> None:
    for entry in dumped:
        sandbox = account.sandboxes[plant(account, {**entry["fields"], "foreign": False})]
        sandbox.snapshot = Snapshot(sandbox.id, entry["disk"])
        for name in entry["saved"]:
            account.begin_save(name, sandbox)
        if sandbox.state != "archived":
            sandbox.machine = Machine(account.base)
            sandbox.machine.ask("boot", version=None)
            sandbox.machine.ask("restore", **entry["disk"])
            sandbox.machine.ask("finish_restore")
    account.tick()


def rename(account: Account, names: dict[str, str]) -> None:
    for id, name in names.items():
        account.sandboxes[id].name = name


def stop(account: Account, id: str) -> None:
    """As its owner would in the dashboard."""
    account.begin_stop(account.sandboxes[id])


def list_folder(account: Account, place: list[str]) -> list[str]:
    id, path = place
    return account.sandboxes[id].machine.ask("listdir", path=path)


def release(account: Account, _: None) -> None:
    account.holding = False
    account.lock.notify_all()


def forgive(account: Account, _: None) -> None:
    """Forgets the starts and calls so far, for a test that makes hundreds of builds."""
    account.starts, account.calls, account.commands = [], [], []


def report(account: Account, what: str) -> object:
    return {
        "sandboxes": lambda: [account.show(sandbox) for sandbox in account.sandboxes.values()],
        "saved": lambda: {name: saved["sourceSandboxId"] for name, saved in account.saved.items()},
        "starts": lambda: len(account.starts),
        "unstruck": lambda: [fault.on for fault in account.switches.faults if fault.skip >= 0],
    }.get(what, lambda: getattr(account, what))()


ORDERS = {
    it.__name__: it
    for it in (turn, plant, dump, load, rename, stop, list_folder, Account.age, release, forgive, report)
}


def keep_time(account: Account) -> None:
    while True:
        time.sleep(0.03)
        with account.lock:
            account.tick()


def main(tmpl: str, base: str = "small") -> None:
    account = Account(Base(tmpl, base))
    threading.excepthook = lambda failure: account.violations.append(f"the server failed: {failure.exc_value!r}")
    threading.Thread(target=Service(account).serve_forever, daemon=True).start()
    threading.Thread(target=internet.serve, args=[lambda: account.switches.internet], daemon=True).start()
    threading.Thread(target=keep_time, args=[account], daemon=True).start()
    print(json.dumps({"base": f"{account.url}/api/v1", "key": KEY}), flush=True)
    try:
        for order, argument in map(json.loads, sys.stdin):
            with account.lock:
                print(json.dumps(ORDERS[order](account, argument)), flush=True)
    finally:
        account.close()


main(*sys.argv[1:])
