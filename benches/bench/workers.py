"""Several worker threads beside one: their CPU per request, and their reuse of connections to apps."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from . import harness, load
from .figure import Figure, ratios
from .options import Options

MANY_THREADS = 16
MODERATE_RATE, MODERATE_REQUESTS = 10, 100


@contextmanager
def serving(threads: int) -> Iterator[harness.Tidegate]:
    """It is not pinned, since two workers need both cores."""
    with harness.scratch_folder() as folder, harness.tidegate(folder, arguments=[f"--threads={threads}"]) as tidegate:
        tidegate.serve_split()
        yield tidegate


def connections_at_a_moderate_rate() -> int:
    """Each request is a new client's, so that they are spread over the workers. The apps name their connections."""
    with (
        harness.scratch_folder() as folder,
        harness.tidegate(folder, arguments=[f"--threads={MANY_THREADS}"]) as tidegate,
    ):
        tidegate.serve([harness.service("app", ["sh", "app.sh", "0"], folder, {"min-scale": 1, "max-scale": 1})])
        connections = set()
        for _ in range(MODERATE_REQUESTS):
            connections.add(harness.get(tidegate.port, "/connection"))
            time.sleep(1 / MODERATE_RATE)
        return len(connections)


def measure(options: Options) -> Iterator[Figure]:
    with serving(1) as one, serving(2) as two:
        runners = [load.Runner(load.WORKLOADS["get"], load.Target(each.port), [each.pid]) for each in (one, two)]
        with_one, with_two = load.take_turns(runners, options.rounds, options.seconds)
    yield Figure("CPU per request with two workers, over one", "×", ratios(with_two, with_one))
    title = (
        f"Connections to the app for {MODERATE_REQUESTS} requests at {MODERATE_RATE} a second, {MANY_THREADS} workers"
    )
    yield Figure(title, "", [connections_at_a_moderate_rate()], 2)
