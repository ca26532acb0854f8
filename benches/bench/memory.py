"""Resident memory for each idle connection and each held request, and how much of it stays when they have gone.

Each connection sends a request: to an app that answers, for idle connections, or to one that never becomes ready, for
held requests. The figure is the growth of a fresh Tidegate's resident memory over their number. Bodies wait in the
kernel's socket buffers, which are not counted.
"""

import http.client
import re
import resource
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from . import harness, websocket_app
from .figure import Figure
from .options import Options

BODY_BYTES = 32 << 10
SETTLE_SECONDS = 15
WEBSOCKETS = 1000


def resident_kib(pid: int) -> int:
    return int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def read_response(client: socket.socket) -> None:
    with http.client.HTTPResponse(client) as response:
        response.begin()
        response.read()
        if response.status != http.HTTPStatus.OK:
            raise RuntimeError(f"the app answered {response.status}")


def growth(tidegate: harness.Tidegate, request: bytes, held: bool, count: int) -> tuple[int, int]:
    """Returns the resident KiB before the clients connected, and how many they added."""
    if held:
        tidegate.serve(
            [harness.service("app", ["sleep", "3600"], tidegate.folder, {"initial-scale": 0, "max-scale": 1})]
        )
    else:
        tidegate.serve(
            [harness.service("app", ["sh", "app.sh", "0"], tidegate.folder, {"min-scale": 1, "max-scale": 1})]
        )
        harness.get(tidegate.port)
    before = resident_kib(tidegate.pid)
    with ExitStack() as clients:
        for _ in range(count):
            client = clients.enter_context(socket.create_connection(("127.0.0.1", tidegate.port), timeout=60))
            client.sendall(request)
            if not held:
                read_response(client)
        gauge = "tidegate_held_requests" if held else "tidegate_open_connections"
        harness.wait_for(f"{gauge} to be {count}", lambda: tidegate.metric(gauge) == count)
        added = resident_kib(tidegate.pid) - before
    harness.wait_for("the connections to close", lambda: tidegate.metric("tidegate_open_connections") == 0)
    return before, added


def websocket_at_rest() -> float:
    """Returns the resident KiB that each WebSocket adds, once it has carried a burst in both directions."""
    upgrade = f"GET / HTTP/1.1\r\nHost: {harness.host('app')}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    burst = bytes(websocket_app.BURST_BYTES)
    with harness.scratch_folder() as folder, harness.tidegate(folder) as tidegate, ExitStack() as clients:
        command = [sys.executable, websocket_app.__file__]
        tidegate.serve([harness.service("app", command, tidegate.folder, {"min-scale": 1, "max-scale": 1})])
        before = resident_kib(tidegate.pid)
        for _ in range(WEBSOCKETS):
            client = clients.enter_context(socket.create_connection(("127.0.0.1", tidegate.port), timeout=60))
            client.sendall(upgrade.encode())
            with client.makefile("rb") as reader:
                if b" 101 " not in reader.readline():
                    raise RuntimeError("the WebSocket was refused")
                while reader.readline().strip():
                    pass
                client.sendall(burst)
                if reader.read(len(burst)) != burst:
                    raise RuntimeError("the burst did not come back")
        return (resident_kib(tidegate.pid) - before) / WEBSOCKETS


def measure(options: Options) -> Iterator[Figure]:
    count = options.connections
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < count + 100:
        raise RuntimeError(f"this benchmark needs {count + 100} open files: raise the limit with ulimit -Hn")
    yield Figure(f"Memory per WebSocket at rest after a burst, at {WEBSOCKETS:,}", "KiB", [websocket_at_rest()], 20)
    head = f"/ HTTP/1.1\r\nHost: {harness.host('app')}\r\n"
    get = f"GET {head}\r\n".encode()
    post = f"POST {head}Content-Length: {BODY_BYTES}\r\n\r\n".encode() + bytes(BODY_BYTES)
    cases = [("idle connection", get, False, 4), ("held GET", get, True, 30), ("held POST of 32 KiB", post, True, 30)]
    with ExitStack() as stack:
        grown = []
        for name, request, held, at_most in cases:
            tidegate = stack.enter_context(harness.tidegate(stack.enter_context(harness.scratch_folder())))
            before, added = growth(tidegate, request, held, count)
            grown.append((name, tidegate.pid, before, added, time.monotonic()))
            yield Figure(f"Memory per {name}, at {count:,}", "KiB", [added / count], at_most)
        for name, pid, before, added, closed in grown:
            time.sleep(max(0, closed + SETTLE_SECONDS - time.monotonic()))
            kept = 100 * (resident_kib(pid) - before) / added
            yield Figure(f"Still resident {SETTLE_SECONDS} s after the last {name}", "%", [kept], 25)
