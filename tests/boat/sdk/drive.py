"""A user's program that knows nothing of tmpl but the name of a saved snapshot, which is its argument."""

import sys
import time
import urllib.request
from collections.abc import Callable

import boat_sdk as sdk
from boat_sdk import boat_helpers as helpers
from boat_sdk.exceptions import ApiException

from .client import connect

api = connect()


def wait_until(holds: Callable[[], object]) -> None:
    deadline = time.time() + 120
    while not holds():
        assert time.time() < deadline
        time.sleep(0.05)


def restored(id: str) -> str:
    helpers.wait_until_ready(api, id, poll_interval_seconds=0.05)
    wait_until(lambda: api.get(id).sandbox.hydrated)
    return id


def run(id: str, command: str) -> sdk.CommandResponse:
    return helpers.exec_command(api, id, command, timeout_seconds=120).actual_instance


def refusal(call: Callable[[], object]) -> tuple[int, str]:
    try:
        call()
    except ApiException as error:
        return error.status, sdk.ErrorEnvelope.from_json(error.body).code
    raise AssertionError("it was not refused")


assert api.limits().can_start and api.me().user.account_status == "active"
request = sdk.CreateSandboxRequest(var_from=sys.argv[1], labels={"who": "sdk"}, no_env=True)
first = api.create(create_sandbox_request=request, idempotency_key="once").sandbox.id
assert api.create(create_sandbox_request=request, idempotency_key="once").sandbox.id == first
restored(first)
print(
    "the fork's starts:",
    run(first, "until [ -e /run/tmpl-ready ]; do sleep 0.05; done; cat /opt/starts").stdout,
    end="",
)
assert [sandbox.id for sandbox in api.sandboxes(label=["who=sdk"]).sandboxes] == [first]

failed = run(first, "id -un; pwd >&2; exit 3")
assert (failed.success, failed.exit_code, failed.stdout, failed.stderr) == (False, 3, "user\n", "/home/user\n")
process = api.command(
    first, sdk.CommandRequest(command="echo abc; sleep 600", detached=True)
).actual_instance.process_id
wait_until(lambda: api.command_status(first, process, stdout_offset=1, stderr_offset=0).stdout == "bc\n")
assert api.stop_command(first, process).signaled and api.command_status(first, process).status == "exited"
assert len(api.command_history(first, q="ABC").commands) == 1

helpers.write_text(api, first, "notes/inline", "héllo")
upload = api.create_upload_url(first, sdk.FileUrlRequest(path="/tmp/signed"))
urllib.request.urlopen(urllib.request.Request(upload.url, b"raw", method=upload.method)).close()
assert helpers.read_text(api, first, "/tmp/signed") == "raw"
assert refusal(lambda: helpers.read_text(api, first, "/etc/passwd")) == (400, "invalid_path")
assert refusal(lambda: helpers.read_text(api, first, "absent")) == (400, "sandbox_direct_failed")
assert refusal(lambda: api.fork(first)) == (409, "fork_failed")

assert api.update(first, sdk.UpdateSandboxRequest(name="mine")).sandbox.name == "mine"
api.stop(first)
wait_until(lambda: api.get(first).sandbox.state == "archived")
assert refusal(lambda: run(first, "true")) == (409, "sandbox_not_ready")
snapshot = api.get_latest_sandbox_snapshot(first).snapshot.id
assert api.get_snapshot_file(snapshot, path="notes/inline") == "héllo".encode()
api.save_saved_snapshot(sdk.SavedSnapshotSaveRequest(sandbox_id=first, name="mine"))
wait_until(lambda: api.get_saved_snapshot("mine").snapshot.status == "ready")
api.delete_saved_snapshot("mine")

# A fork has only what was saved, and a resume has the same machine.
second = restored(api.fork(first).id)
assert run(second, "cat notes/inline /tmp/signed").stdout == "héllo"
api.resume(first)
assert run(first, "cat /tmp/signed").stdout == "raw"

assert refusal(lambda: api.delete_sandbox(sandbox_id=first, x_ascii_confirm_delete=second))[0] == 409
for id in (first, second):
    helpers.stop_and_remove(api, id, delete=True)
    assert refusal(lambda id=id: api.get(id)) == (404, "not_found")
