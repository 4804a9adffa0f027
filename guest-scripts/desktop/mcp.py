#!/usr/bin/python3 -IS
"""mcp.py TOOL [JSON]: calls one of the Cua Driver's tools over MCP, as an agent would, and prints the result."""

import json
import subprocess
import sys

CLIENT = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "desktop", "version": "1"}}


def ask(driver: "subprocess.Popen[str]", number: int, method: str, params: object) -> dict[str, object]:
    send(driver, {"id": number, "method": method, "params": params})
    for line in driver.stdout or []:
        answer = json.loads(line)
        if answer.get("id") == number:
            if "error" in answer or answer["result"].get("isError"):
                sys.exit(f"the Cua Driver refused {method}: {line}")
            return dict(answer["result"])
    sys.exit(f"the Cua Driver did not answer {method}")


def send(driver: "subprocess.Popen[str]", message: dict[str, object]) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), file=driver.stdin, flush=True)


def main(tool: str, arguments: str = "{}") -> None:
    command = ["/opt/desktop/bin/cua-driver", "mcp"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as driver:
        ask(driver, 1, "initialize", CLIENT)
        send(driver, {"method": "notifications/initialized"})
        print(json.dumps(ask(driver, 2, "tools/call", {"name": tool, "arguments": json.loads(arguments)})))


if __name__ == "__main__":
    main(*sys.argv[1:])
