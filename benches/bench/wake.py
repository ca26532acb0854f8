"""The latency that a wake through Tidegate adds to the app's own start-up time.

The apps take from 0 to 1 s to open their port. Each is woken by a request, and then started directly and polled every
0.5 ms. The figure is the difference between the two times to a first answer, so noise can make it negative.
"""

import time
from pathlib import Path

from . import harness
from .figure import Figure
from .options import Options

# Uneven, so that the app's start falls at every phase of the probe's interval.
START_DELAYS = [f"{n * 0.053:.3f}" for n in range(20)]


def start_milliseconds(command: list[str], folder: Path) -> float:
    port = harness.free_port()
    began = time.perf_counter()
    with harness.running(command, folder, "app.log", {"PORT": str(port)}):
        harness.wait_for("the app to answer", lambda: harness.get(port), every=0.0005)
        return (time.perf_counter() - began) * 1000


def wake_milliseconds(tidegate: harness.Tidegate, name: str) -> float:
    began = time.perf_counter()
    if not harness.get(tidegate.port, name=name):
        raise RuntimeError("Tidegate has closed its port")
    return (time.perf_counter() - began) * 1000


def measure(_: Options) -> list[Figure]:
    apps = {f"app-{n}": ["sh", "app.sh", delay] for n, delay in enumerate(START_DELAYS)}
    with harness.scratch_folder() as folder, harness.tidegate(folder) as tidegate:
        tidegate.serve([harness.service(name, command, folder, {"initial-scale": 0}) for name, command in apps.items()])
        added = [wake_milliseconds(tidegate, name) - start_milliseconds(app, folder) for name, app in apps.items()]
    return [Figure("Added by a wake", "ms", added, 50)]
