"""Long, light load with scaling, rollouts and wakes: does a request fail, or memory or the descriptor count creep?"""

import statistics
import time
from collections.abc import Iterator
from contextlib import closing

from ..figure import Figure, table
from . import node
from .callers import Tally, calling, on_each
from .options import Options
from .releases import with_env
from .rig import SERVING, Namespace

BURST_CALLERS, BURST_SECONDS, CYCLE_SECONDS = 12, 15, 60


def measure(space: Namespace, options: Options) -> Iterator[Figure]:
    space.replace_gateways()
    gateways = space.gateways()
    scaling = {"min-scale": 1, "max-scale": 4, "window": "6s"}
    space.create_service("app", scaling, limit=4, own={"serving.knative.dev/rollout-duration": "10s"})
    space.create_service("sleeper", {"initial-scale": 0, "window": "6s"})
    space.wait_ready("app")
    space.wait_ready("sleeper")
    pids = node.pids(space.system_pods())

    def revision() -> dict[str, int]:
        latest = space.call("GET", space.path(SERVING, "services/app"))["status"]["latestReadyRevisionName"]
        return dict(space.call("GET", space.path(SERVING, f"revisions/{latest}"))["status"])

    tally, memory, descriptors, swings = Tally(), [], [], []
    start = time.monotonic()
    with calling(tally, on_each(space, gateways, "app"), "/?sleep=10"):
        for cycle in range(max(2, round(options.soak_minutes * 60 / CYCLE_SECONDS))):
            with calling(tally, on_each(space, gateways * (BURST_CALLERS // 2), "app"), "/?sleep=300", pause=0):
                time.sleep(BURST_SECONDS / 2)
                most = revision().get("actualReplicas", 0)
                space.edit_service("app", {"spec": with_env("VERSION", str(cycle))})
                time.sleep(BURST_SECONDS / 2)
            with closing((sleeper := space.caller(gateways[cycle % 2], "sleeper")).connection):
                tally.send(sleeper)
            space.wait_ready("app")
            time.sleep(max(0, start + (cycle + 1) * CYCLE_SECONDS - time.monotonic()))
            swings.append(most - revision().get("actualReplicas", 0))
            # At the same point of each cycle. A process that has ended makes this fail.
            memory.append(node.memory_mib(pids))
            descriptors.append(node.descriptors(pids))
            print(f"minute {cycle + 1}: {memory[-1]:.1f} MiB, {descriptors[-1]} descriptors", flush=True)

    minutes = len(memory)
    shown = sorted({0, *range(minutes - 1, 0, -max(1, minutes // 6))})
    rows = [["MiB", *(f"{memory[it]:.1f}" for it in shown)], ["Descriptors", *(str(descriptors[it]) for it in shown)]]
    print(f"\n{table(['Minute', *(str(it + 1) for it in shown)], rows)}\n")
    title, third = f"{minutes} minutes of load", max(1, minutes // 3)
    yield tally.failures(title)
    yield Figure(f"{title}: pods that each burst added", "", list(swings), at_least=1)
    for name, series in (("memory", memory), ("descriptors", descriptors)):
        growth = statistics.median(series[-third:]) / statistics.median(series[-2 * third : -third])
        yield Figure(f"{title}: {name}, last third over the one before", "×", [growth], 1.05)
