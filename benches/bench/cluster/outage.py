"""Restarts of Tidegate, among many Services, while the API server is slow and while it is away."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from ..figure import Figure
from ..rig import wait_for
from . import node
from .callers import Tally, calling, on_each
from .fleet import Fleet
from .rig import SERVING, Json, Namespace


@contextmanager
def slowed(pid: int) -> Iterator[None]:
    """Lets the process run for a tenth of every two seconds."""
    stop = threading.Event()

    def stutter() -> None:
        while not stop.wait(0.2):
            with node.frozen(pid):
                stop.wait(1.8)

    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(stutter)
        try:
            yield
        finally:
            stop.set()
    run.result()


def passes(pod: Json, port: int, path: str) -> bool:
    return node.ask((pod["status"]["podIP"], port), path)[0] == 200


def is_live(pod: Json) -> bool:
    return passes(pod, node.GATEWAY_ADMIN, "/healthz") and passes(pod, node.SCALER_ADMIN, "/healthz")


def is_synced(pod: Json) -> bool:
    return passes(pod, node.GATEWAY_ADMIN, "/readyz")


def targets(space: Namespace) -> tuple[Json, Json, list[int]]:
    """Two new pods, as the kubelet delays a second restart, and what to kill: both scalers and one gateway."""
    space.replace_gateways()
    survivor, victim = space.system_pods()
    scalers = node.pids([survivor, victim], "scaler")
    supervised = [it for it in scalers if b"TIDEGATE_SUPERVISED=1" in Path(f"/proc/{it}/environ").read_bytes()]
    if len(supervised) != 2:
        raise RuntimeError(f"expected two scalers, and found {len(supervised)}")
    return survivor, victim, supervised + node.pids([victim], "gateway")


def restart(fleet: Fleet, absent: bool) -> Iterator[Figure]:
    space, api_server = fleet.space, node.api_server()
    title = f"{fleet.size:,} Services, {'no' if absent else 'slow'} API server"
    survivor, victim, doomed = targets(space)
    tally, dead, too_early = Tally(), 0, 0
    with calling(tally, on_each(space, [(survivor["status"]["podIP"], 8080)], "steady")):
        with node.frozen(api_server) if absent else slowed(api_server):
            start = time.monotonic()
            for pid in doomed:
                os.kill(pid, signal.SIGKILL)
            wait_for("the processes to end", lambda: not any(Path(f"/proc/{it}").exists() for it in doomed))
            wait_for("them to be live again", lambda: is_live(survivor) and is_live(victim), every=0.1, seconds=120)
            end = time.monotonic() + fleet.options.outage_seconds
            synced = None
            while time.monotonic() < end or not (absent or synced):
                dead += not (is_live(survivor) and is_live(victim) and is_synced(survivor))
                if is_synced(victim):
                    synced = synced or time.monotonic()
                    answer = node.ask((victim["status"]["podIP"], 8080), "/", f"steady.{space.name}.example.com")
                    too_early += absent or answer[0] != 200
                elif time.monotonic() > end + 300:
                    raise TimeoutError("the restarted gateway never became ready")
                time.sleep(0.25)
        if absent:
            start = time.monotonic()
            wait_for("the restarted gateway", lambda: is_synced(victim), seconds=300)
            synced = time.monotonic()
        fleet.wake()
    restarts = sum(it["restartCount"] for pod in space.system_pods() for it in node.containers(pod))
    yield tally.failures(title)
    yield Figure(f"{title}: failed probes", "", [dead], 0)
    yield Figure(f"{title}: container restarts besides the one caused", "", [abs(restarts - 1)], 0)
    yield Figure(f"{title}: times ready without routes", "", [too_early], 0)
    assert synced
    yield Figure(f"{title}: ready after {'its return' if absent else 'the restart'}", "s", [synced - start])


def measure(fleet: Fleet) -> Iterator[Figure]:
    fleet.grow(fleet.options.crowd)
    fleet.space.create_service("steady", {"min-scale": 1, "max-scale": 1})
    try:
        fleet.space.wait_ready("steady")
        yield from restart(fleet, absent=False)
        yield from restart(fleet, absent=True)
    finally:
        fleet.space.call("DELETE", fleet.space.path(SERVING, "services/steady"))
