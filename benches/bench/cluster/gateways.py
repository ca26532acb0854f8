"""How well several gateways share hard limits, and how soon a new leader acts.

In a failover, a killed scaler is restarted and leads on. A frozen one stands for a dead node.
"""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from ..figure import Figure
from .harness import SERVING, SYSTEM_NAMESPACE, Address, Client, Namespace

SECONDS = 10
REQUEST_SECONDS = 0.05


def latencies(namespace: Namespace, gateways: list[Address]) -> list[list[float]]:
    """Runs one client on each of these gateways, each sending a 50 ms request as soon as its last has ended."""
    end = time.monotonic() + SECONDS

    def run_client(client: Client) -> list[float]:
        seconds = []
        while (start := time.monotonic()) < end:
            if client.get(f"/?sleep={REQUEST_SECONDS * 1000:.0f}")["peak"] > 1:
                raise RuntimeError("the limit was exceeded")
            if time.monotonic() <= end:
                seconds.append(time.monotonic() - start)
        return seconds

    with ThreadPoolExecutor(len(gateways)) as pool:
        return list(pool.map(run_client, [namespace.client(gateway, "app") for gateway in gateways]))


def slots(namespace: Namespace) -> list[Figure]:
    """Two pods with a limit of one, and eight clients. A pod counts as busy for just 50 ms of each request."""
    gateways = namespace.gateways()
    namespace.create_service("app", {"min-scale": 2, "max-scale": 2}, limit=1)
    namespace.wait_ready("app")

    def idle(clients: list[Address]) -> float:
        served = sum(map(len, latencies(namespace, clients)))
        return 100 * (1 - served * REQUEST_SECONDS / (2 * SECONDS))

    return [
        Figure("pods idle, clients on both gateways", "%", [idle(gateways * 4) for _ in range(2)], 7),
        Figure("pods idle, clients on one gateway", "%", [idle([gateway] * 8) for gateway in gateways], 7),
    ]


def fairness(namespace: Namespace) -> list[Figure]:
    """One pod with a limit of one, and three gateways: six clients on the first, and one on each of the others."""
    first, second, third = namespace.gateways(3)
    namespace.create_service("app", {"min-scale": 1, "max-scale": 1}, limit=1)
    namespace.wait_ready("app")
    clients = latencies(namespace, [first] * 6 + [second, third])
    namespace.gateways(2)
    served = [len(client) for client in clients]
    return [
        Figure("best served client over worst served", "×", [max(served) / max(min(served), 1)], 2),
        Figure("longest request (8 in turn take 0.4 s)", "s", [max(map(max, clients))], 1),
    ]


def failover(namespace: Namespace) -> list[Figure]:
    """From a signal to the leader until a Service made just after it has its Configuration."""

    def recovery(name: str, signal_: signal.Signals) -> float:
        namespace.gateways()
        time.sleep(5)
        children = namespace.watch(namespace.path(SERVING, f"configurations?fieldSelector=metadata.name={name}"))
        pid = leading_scaler(namespace)
        start = time.monotonic()
        os.kill(pid, signal_)
        try:
            time.sleep(0.1)
            namespace.create_service(name, {"initial-scale": 0})
            next(children)
            return time.monotonic() - start
        finally:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    # A killed leader is restarted at once and keeps its Lease. A frozen one stands for a dead node.
    cases = [("is killed", signal.SIGKILL, 15), ("freezes", signal.SIGSTOP, 15), ("exits", signal.SIGTERM, 2)]
    return [
        Figure(
            f"a leader acts after the last {what}",
            "s",
            [recovery(f"app-{sent.value}-{n}", sent) for n in range(3)],
            at_most,
        )
        for what, sent, at_most in cases
    ]


def leading_scaler(namespace: Namespace) -> int:
    lease = namespace.call("GET", f"/apis/coordination.k8s.io/v1/namespaces/{SYSTEM_NAMESPACE}/leases/tidegate")
    variables = {f"HOSTNAME={lease['spec']['holderIdentity']}".encode(), b"TIDEGATE_SUPERVISED=1"}
    for environ in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if variables <= set(environ.read_bytes().split(b"\0")):
                return int(environ.parent.name)
    raise RuntimeError("cannot find the leading scaler's process")
