"""Resident memory for each held request."""

import re
import resource
import socket
from contextlib import ExitStack
from pathlib import Path

from . import rig
from .figure import Figure

REQUESTS = 10_000
ROUNDS = 3
BODY_BYTES = 32 << 10


def resident_kib(pid: int) -> int:
    return int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def kib_per_held(request: bytes) -> float:
    with rig.scratch_folder() as folder, rig.tidegate(folder) as tidegate, ExitStack() as clients:
        never_ready = rig.service("app", ["sleep", "3600"], folder, {"initial-scale": 0, "max-scale": 1})
        tidegate.serve([never_ready])
        before = resident_kib(tidegate.pid)
        for _ in range(REQUESTS):
            clients.enter_context(socket.create_connection(("127.0.0.1", tidegate.port))).sendall(request)
        rig.wait_for("every request to be held", lambda: tidegate.metric("tidegate_held_requests") == REQUESTS)
        return (resident_kib(tidegate.pid) - before) / REQUESTS


def measure() -> list[Figure]:
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < REQUESTS + 100:
        raise SystemExit(f"this benchmark needs {REQUESTS + 100} open files: raise the limit with ulimit -Hn")
    head = f"/ HTTP/1.1\r\nHost: {rig.host('app')}\r\n"
    requests = {
        "GET": f"GET {head}\r\n".encode(),
        "POST of 32 KiB": f"POST {head}Content-Length: {BODY_BYTES}\r\n\r\n".encode() + bytes(BODY_BYTES),
    }
    return [
        Figure(f"Memory per held {name}", "KiB", [kib_per_held(request) for _ in range(ROUNDS)], 35)
        for name, request in requests.items()
    ]
