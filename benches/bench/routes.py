"""Throughput with thousands of routes that keep changing, against one route that does not.

The gateway runs alone, since `tidegate run` looks at its files too seldom for this.
"""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

from . import alone, load, rig
from .alone import Gateway, pools, route
from .figure import Figure, ratios
from .options import Options

CHANGES_A_SECOND = 10


@contextmanager
def changing(gateway: Gateway, others: list[str]) -> Iterator[None]:
    """Each change adds a route, removes the oldest of `others`, and moves the split of the one under load."""
    stop = threading.Event()

    def change() -> None:
        due = time.monotonic()
        while not stop.wait(max(0, (due := due + 1 / CHANGES_A_SECOND) - time.monotonic())):
            others.append(new := f"new-{gateway.sent}")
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
    gateway.catch_up()


def measure(options: Options) -> list[Figure]:
    with (
        rig.scratch_folder() as folder,
        alone.app(folder) as port,
        alone.gateway(folder, port) as one,
        alone.gateway(folder, port) as many,
    ):
        others = [f"other-{n}" for n in range(options.routes - 1)]
        many.update({it: route(it) for it in others}, {key: pool for it in others for key, pool in pools(it).items()})
        many.catch_up()

        small: list[load.Round] = []
        large: list[load.Round] = []
        runners = [load.Runner(load.WORKS["get"], load.Door(it.port), [it.pid]) for it in (one, many)]
        order = list(zip((small, large), runners, strict=True))
        # A difference of 5% takes more rounds to see than the comparison's.
        for _ in range(3 * options.rounds):
            order.reverse()
            for rounds, runner in order:
                with changing(many, others) if rounds is large else nullcontext():
                    rounds.append(runner.run(options.seconds))
        found = rig.metric(rig.get(many.admin_port, "/metrics") or "", "tidegate_routes")
        if found != options.routes:
            raise RuntimeError(f"the gateway ended with {found:g} routes, in place of {options.routes}")

    title = f"{options.routes:,} changing routes over one"
    throughput = ratios([it.per_second for it in large], [it.per_second for it in small])
    cpu = ratios([it.cpu_microseconds for it in large], [it.cpu_microseconds for it in small])
    return [
        Figure(f"{title}: throughput", "×", throughput, at_least=0.95),
        Figure(f"{title}: CPU per request", "×", cpu),
    ]
