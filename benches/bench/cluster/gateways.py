"""How well several gateways share hard limits, and how soon a new leader acts."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from ..figure import Figure
from .rig import SERVING, SYSTEM, Address, Caller, Namespace

SECONDS = 10
REQUEST = 0.05


def latencies(space: Namespace, gateways: list[Address]) -> list[list[float]]:
    """Runs one client on each of these gateways, each sending a 50 ms request as soon as its last has ended."""
    end = time.monotonic() + SECONDS

    def client(caller: Caller) -> list[float]:
        taken = []
        while (start := time.monotonic()) < end:
            if caller.get(f"/?sleep={REQUEST * 1000:.0f}")["peak"] > 1:
                raise RuntimeError("the limit was exceeded")
            if time.monotonic() <= end:
                taken.append(time.monotonic() - start)
        return taken

    with ThreadPoolExecutor(len(gateways)) as pool:
        return list(pool.map(client, [space.caller(gateway, "app") for gateway in gateways]))


def slots(space: Namespace) -> list[Figure]:
    """Two pods with a limit of one, and eight clients. A pod counts as busy for just 50 ms of each request."""
    gateways = space.gateways()
    space.create_service("app", {"min-scale": 2, "max-scale": 2}, limit=1)
    space.wait_ready("app")

    def idle(clients: list[Address]) -> float:
        served = sum(map(len, latencies(space, clients)))
        return 100 * (1 - served * REQUEST / (2 * SECONDS))

    return [
        Figure("pods idle, clients on both gateways", "%", [idle(gateways * 4) for _ in range(2)], 7),
        Figure("pods idle, clients on one gateway", "%", [idle([gateway] * 8) for gateway in gateways], 7),
    ]


def fairness(space: Namespace) -> list[Figure]:
    """One pod with a limit of one, and three gateways: six clients on the first, and one on each of the others."""
    first, second, third = space.gateways(3)
    space.create_service("app", {"min-scale": 1, "max-scale": 1}, limit=1)
    space.wait_ready("app")
    clients = latencies(space, [first] * 6 + [second, third])
    space.gateways(2)
    served = [len(client) for client in clients]
    return [
        Figure("best served client over worst served", "×", [max(served) / max(min(served), 1)], 2),
        Figure("longest request (8 in turn take 0.4 s)", "s", [max(map(max, clients))], 1),
    ]


def failover(space: Namespace) -> list[Figure]:
    """From a signal to the leader until a Service made just after it has its Configuration."""

    def recovery(name: str, signal_: signal.Signals) -> float:
        space.gateways()
        time.sleep(5)
        children = space.watch(space.path(SERVING, f"configurations?fieldSelector=metadata.name={name}"))
        pid = leading_scaler(space)
        start = time.monotonic()
        os.kill(pid, signal_)
        try:
            time.sleep(0.1)
            space.create_service(name, {"initial-scale": 0})
            next(children)
            return time.monotonic() - start
        finally:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    # One that is killed is back at once and leads on. One that is frozen is as good as a dead node.
    cases = [("is killed", signal.SIGKILL, 15), ("freezes", signal.SIGSTOP, 15), ("exits", signal.SIGTERM, 2)]
    return [
        Figure(
            f"a leader acts after the last {what}",
            "s",
            [recovery(f"app-{sent.value}-{n}", sent) for n in range(3)],
            most,
        )
        for what, sent, most in cases
    ]


def leading_scaler(space: Namespace) -> int:
    lease = space.call("GET", f"/apis/coordination.k8s.io/v1/namespaces/{SYSTEM}/leases/tidegate")
    marks = {f"HOSTNAME={lease['spec']['holderIdentity']}".encode(), b"TIDEGATE_SUPERVISED=1"}
    for environ in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if marks <= set(environ.read_bytes().split(b"\0")):
                return int(environ.parent.name)
    raise RuntimeError("cannot find the leading scaler's process")
