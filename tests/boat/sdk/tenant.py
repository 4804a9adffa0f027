"""`leftovers PROJECT` lists a project's sandboxes that are not stopped builds. `erase PROJECT` removes them all."""

import sys
from collections.abc import Iterator

from boat_sdk import Sandbox
from boat_sdk.exceptions import NotFoundException

from .client import connect

api = connect()
verb, project = sys.argv[1:]


def sandboxes(cursor: str | None = None) -> Iterator[Sandbox]:
    page = api.sandboxes(label=[f"tmpl.project={project}"], cursor=cursor)
    for listed in page.sandboxes:
        # The list can lag.
        try:
            sandbox = api.get(listed.id).sandbox
        except NotFoundException:
            continue
        if (sandbox.labels or {}).get("tmpl.project") == project:
            yield sandbox
    if page.page_info and page.page_info.next_cursor:
        yield from sandboxes(page.page_info.next_cursor)


for sandbox in list(sandboxes()):
    if verb == "erase":
        for saved in api.list_saved_snapshots().snapshots:
            if saved.source_sandbox_id == sandbox.id:
                api.delete_saved_snapshot(saved.name)
        api.delete_sandbox(sandbox_id=sandbox.id, x_ascii_confirm_delete=sandbox.id)
    elif sandbox.state != "archived" or " built" not in sandbox.name:
        print(sandbox.id, sandbox.state, sandbox.name)
