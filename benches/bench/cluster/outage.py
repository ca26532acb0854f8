"""Restarts of Tidegate, among many Services, while the API server is slow and while it is down.

Both scalers and one gateway are killed, and then watched for longer than a failing liveness probe takes to kill. The
other gateway must serve every request and stay ready, all four must pass their liveness probes, and the restarted
gateway must not be ready before it has routes. Afterwards an app is woken.
"""

import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from ..figure import Figure
from ..harness import wait_for
from . import node
from .background_load import Outcomes, background_load, clients_for
from .harness import SERVING, Json, Namespace
from .sleeping_services import SleepingServices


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
    return node.probe((pod["status"]["podIP"], port), path)[0] == 200


def is_live(pod: Json) -> bool:
    return passes(pod, node.GATEWAY_ADMIN_PORT, "/healthz") and passes(pod, node.SCALER_ADMIN_PORT, "/healthz")


def is_synced(pod: Json) -> bool:
    return passes(pod, node.GATEWAY_ADMIN_PORT, "/readyz")


def choose_victims(namespace: Namespace) -> tuple[Json, Json, list[int]]:
    """Returns two pods, and the processes to kill: both scalers, and the second pod's gateway.

    The pods are new, because the kubelet backs off before it restarts a container for the second time.
    """
    namespace.replace_gateways()
    survivor, victim = namespace.system_pods()
    scalers = node.pids([survivor, victim], "scaler")
    supervised = [pid for pid in scalers if b"TIDEGATE_SUPERVISED=1" in Path(f"/proc/{pid}/environ").read_bytes()]
    if len(supervised) != 2:
        raise RuntimeError(f"expected two scalers, and found {len(supervised)}")
    return survivor, victim, supervised + node.pids([victim], "gateway")


def restart(services: SleepingServices, api_is_down: bool) -> Iterator[Figure]:
    namespace, api_server = services.namespace, node.api_server()
    title = f"{services.size:,} Services, {'no' if api_is_down else 'slow'} API server"
    survivor, victim, pids_to_kill = choose_victims(namespace)
    outcomes = Outcomes()
    failed_probes = 0
    too_early = 0
    with background_load(outcomes, clients_for(namespace, [(survivor["status"]["podIP"], 8080)], "steady")):
        with node.frozen(api_server) if api_is_down else slowed(api_server):
            start = time.monotonic()
            for pid in pids_to_kill:
                os.kill(pid, signal.SIGKILL)
            wait_for("the processes to end", lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids_to_kill))
            wait_for("them to be live again", lambda: is_live(survivor) and is_live(victim), every=0.1, seconds=120)
            end = time.monotonic() + services.options.outage_seconds
            synced = None
            while time.monotonic() < end or not (api_is_down or synced):
                if not (is_live(survivor) and is_live(victim) and is_synced(survivor)):
                    failed_probes += 1
                if is_synced(victim):
                    synced = synced or time.monotonic()
                    response = node.probe(
                        (victim["status"]["podIP"], 8080), "/", f"steady.{namespace.name}.example.com"
                    )
                    # Without an API server it cannot have its routes, so being ready at all is too early.
                    if api_is_down or response[0] != 200:
                        too_early += 1
                elif time.monotonic() > end + 300:
                    raise TimeoutError("the restarted gateway never became ready")
                time.sleep(0.25)
        if api_is_down:
            start = time.monotonic()
            wait_for("the restarted gateway", lambda: is_synced(victim), seconds=300)
            synced = time.monotonic()
        services.wake()
    restarts = sum(status["restartCount"] for pod in namespace.system_pods() for status in node.containers(pod))
    yield outcomes.failures(title)
    yield Figure(f"{title}: failed probes", "", [failed_probes], 0)
    yield Figure(f"{title}: container restarts besides the one caused", "", [abs(restarts - 1)], 0)
    yield Figure(f"{title}: times ready without routes", "", [too_early], 0)
    assert synced
    yield Figure(f"{title}: ready after {'its return' if api_is_down else 'the restart'}", "s", [synced - start])


def measure(services: SleepingServices) -> Iterator[Figure]:
    services.grow(services.options.crowd)
    services.namespace.create_service("steady", {"min-scale": 1, "max-scale": 1})
    try:
        services.namespace.wait_ready("steady")
        yield from restart(services, api_is_down=False)
        yield from restart(services, api_is_down=True)
    finally:
        services.namespace.call("DELETE", services.namespace.path(SERVING, "services/steady"))
