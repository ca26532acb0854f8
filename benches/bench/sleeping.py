"""What thousands of sleeping Services cost `tidegate run`: its memory, and the CPU of waking one of them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from . import harness, memory, wake
from .figure import Figure
from .options import Options

FEW, WAKES = 100, 7
# A wake's work ends with the saving of the state, which may be put off for this long.
SETTLE_SECONDS = 2


@contextmanager
def sleeping(count: int) -> Iterator[harness.Tidegate]:
    with harness.scratch_folder() as folder, harness.tidegate(folder) as tidegate:
        command = ["sh", "app.sh", "0"]
        tidegate.serve([harness.service(f"app-{n}", command, folder, {"initial-scale": 0}) for n in range(count)])
        tidegate.wait_until_idle()
        yield tidegate


def cpu_of_wakes(tidegate: harness.Tidegate) -> list[float]:
    """In milliseconds, from each request until all that follows from it is done."""
    samples = []
    for n in range(WAKES):
        before = harness.cpu_seconds(tidegate.pid)
        wake.wake_milliseconds(tidegate, f"app-{n}")
        time.sleep(SETTLE_SECONDS)
        samples.append((harness.cpu_seconds(tidegate.pid) - before) * 1000)
    return samples


def measure(options: Options) -> Iterator[Figure]:
    with sleeping(FEW) as tidegate:
        with_few = Figure(f"CPU of a wake beside {FEW} sleeping Services", "ms", cpu_of_wakes(tidegate))
    yield with_few
    with sleeping(options.services) as tidegate:
        samples = cpu_of_wakes(tidegate)
        resident = memory.resident_kib(tidegate.pid) / 1024
    yield Figure(f"CPU of a wake beside {options.services:,}", "ms", samples, round(max(with_few.samples), 1))
    yield Figure(f"Memory with {options.services:,} sleeping Services", "MiB", [resident], 400)
