"""Throughput with thousands of routes that keep changing, against one route that does not.

The gateway runs alone, because `tidegate run` polls its files too seldom for ten changes a second.

Two gateways take turns at the bare GET, with the benchmark as their scaler. Each of the many routes has two
Revisions.
"""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

from . import harness, load, standalone
from .figure import Figure, ratios
from .options import Options
from .standalone import Gateway, pools, route

CHANGES_A_SECOND = 10


@contextmanager
def changing(gateway: Gateway, others: list[str]) -> Iterator[None]:
    """Each change adds a route, removes the oldest of `others`, and moves the split of the one under load."""
    stop = threading.Event()

    def change() -> None:
        due = time.monotonic() + 1 / CHANGES_A_SECOND
        while not stop.wait(max(0, due - time.monotonic())):
            due += 1 / CHANGES_A_SECOND
            new = f"new-{gateway.sent}"
            others.append(new)
            old = others.pop(0)
            routes = {new: route(new), old: None, "app": route("app", 89 + gateway.sent % 2)}
            gateway.update(routes, pools(new) | dict.fromkeys(pools(old)))

    with ThreadPoolExecutor(1) as thread:
        changes = thread.submit(change)
        try:
            yield
        finally:
            stop.set()
    changes.result()
    gateway.wait_applied()


def measure(options: Options) -> list[Figure]:
    with (
        harness.scratch_folder() as folder,
        standalone.app(folder) as port,
        standalone.gateway(folder, port) as one,
        standalone.gateway(folder, port) as many,
    ):
        others = [f"other-{n}" for n in range(options.routes - 1)]
        many.update(
            {name: route(name) for name in others}, {key: pool for name in others for key, pool in pools(name).items()}
        )
        many.wait_applied()

        small: list[load.Round] = []
        large: list[load.Round] = []
        runners = [
            load.Runner(load.WORKLOADS["get"], load.Target(gateway.port), [gateway.pid]) for gateway in (one, many)
        ]
        order = list(zip((small, large), runners, strict=True))
        for _ in range(options.rounds):
            order.reverse()
            for rounds, runner in order:
                # A turn must be long enough to hold several changes.
                with changing(many, others) if rounds is large else nullcontext():
                    rounds.append(runner.run(max(options.seconds, 0.5)))
        found = harness.metric(harness.get(many.admin_port, "/metrics") or "", "tidegate_routes")
        if found != options.routes:
            raise RuntimeError(f"the gateway ended with {found:g} routes, in place of {options.routes}")

    title = f"{options.routes:,} changing routes over one"
    throughput = ratios([run.per_second for run in large], [run.per_second for run in small])
    cpu = ratios([run.cpu_microseconds for run in large], [run.cpu_microseconds for run in small])
    return [
        Figure(f"{title}: throughput", "×", throughput, at_least=0.95),
        Figure(f"{title}: CPU per request", "×", cpu),
    ]
