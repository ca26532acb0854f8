"""Long, light load with scaling, rollouts and wakes: it looks for failed requests and for leaks.

Two clients send about 30 requests a second. Each minute, twelve more scale the app up for 15 s, a 10 s rollout begins
in the midst of that, and another app is woken. Memory and descriptors of both pods are read at the end of each
minute. They are flat if the last third's median is at most 5% above that of the third before.
"""

import statistics
import time
from collections.abc import Iterator
from contextlib import closing

from ..figure import Figure, table
from . import node
from .background_load import Outcomes, background_load, clients_for
from .harness import SERVING, Namespace
from .options import Options
from .rollouts import with_env

BURST_CLIENTS, BURST_SECONDS, CYCLE_SECONDS = 12, 15, 60


def measure(namespace: Namespace, options: Options) -> Iterator[Figure]:
    namespace.replace_gateways()
    gateways = namespace.gateways()
    scaling = {"min-scale": 1, "max-scale": 4, "window": "6s"}
    namespace.create_service(
        "app", scaling, limit=4, service_annotations={"serving.knative.dev/rollout-duration": "10s"}
    )
    namespace.create_service("sleeper", {"initial-scale": 0, "window": "6s"})
    namespace.wait_ready("app")
    namespace.wait_ready("sleeper")
    pids = node.pids(namespace.system_pods())

    def revision() -> dict[str, int]:
        latest = namespace.call("GET", namespace.path(SERVING, "services/app"))["status"]["latestReadyRevisionName"]
        return dict(namespace.call("GET", namespace.path(SERVING, f"revisions/{latest}"))["status"])

    outcomes, memory, descriptors, pods_added = Outcomes(), [], [], []
    start = time.monotonic()
    with background_load(outcomes, clients_for(namespace, gateways, "app"), "/?sleep=10"):
        for cycle in range(max(2, round(options.soak_minutes * 60 / CYCLE_SECONDS))):
            with background_load(
                outcomes, clients_for(namespace, gateways * (BURST_CLIENTS // 2), "app"), "/?sleep=300", pause=0
            ):
                time.sleep(BURST_SECONDS / 2)
                peak_pods = revision().get("actualReplicas", 0)
                namespace.edit_service("app", {"spec": with_env("VERSION", str(cycle))})
                time.sleep(BURST_SECONDS / 2)
            sleeper = namespace.client(gateways[cycle % 2], "sleeper")
            with closing(sleeper.connection):
                outcomes.send(sleeper)
            namespace.wait_ready("app")
            time.sleep(max(0, start + (cycle + 1) * CYCLE_SECONDS - time.monotonic()))
            pods_added.append(peak_pods - revision().get("actualReplicas", 0))
            # Samples are taken at the same point of each cycle. If a process has crashed, this raises.
            memory.append(node.memory_mib(pids))
            descriptors.append(node.descriptors(pids))
            print(f"minute {cycle + 1}: {memory[-1]:.1f} MiB, {descriptors[-1]} descriptors", flush=True)

    minutes = len(memory)
    shown = sorted({0, *range(minutes - 1, 0, -max(1, minutes // 6))})
    rows = [
        ["MiB", *(f"{memory[index]:.1f}" for index in shown)],
        ["Descriptors", *(str(descriptors[index]) for index in shown)],
    ]
    print(f"\n{table(['Minute', *(str(index + 1) for index in shown)], rows)}\n")
    title, third = f"{minutes} minutes of load", max(1, minutes // 3)
    yield outcomes.failures(title)
    yield Figure(f"{title}: pods that each burst added", "", list(pods_added), at_least=1)
    for name, series in (("memory", memory), ("descriptors", descriptors)):
        growth = statistics.median(series[-third:]) / statistics.median(series[-2 * third : -third])
        yield Figure(f"{title}: {name}, last third over the one before", "×", [growth], 1.05)
