"""What a wake adds to the app's own start."""

import time
from pathlib import Path

from . import rig
from .figure import Figure
from .options import Options

# Uneven, so that the app's start falls at every phase of the probe's interval.
START_DELAYS = [f"{n * 0.053:.3f}" for n in range(20)]


def milliseconds_alone(command: list[str], folder: Path) -> float:
    port = rig.free_port()
    began = time.perf_counter()
    with rig.running(command, folder, "alone.log", {"PORT": str(port)}):
        rig.wait_for("the app to answer", lambda: rig.get(port), every=0.0005)
        return (time.perf_counter() - began) * 1000


def milliseconds_woken(tidegate: rig.Tidegate, name: str) -> float:
    began = time.perf_counter()
    if not rig.get(tidegate.port, name=name):
        raise RuntimeError("Tidegate has closed its port")
    return (time.perf_counter() - began) * 1000


def measure(_: Options) -> list[Figure]:
    apps = {f"app-{n}": ["sh", "app.sh", delay] for n, delay in enumerate(START_DELAYS)}
    with rig.scratch_folder() as folder, rig.tidegate(folder) as tidegate:
        tidegate.serve([rig.service(name, command, folder, {"initial-scale": 0}) for name, command in apps.items()])
        added = [milliseconds_woken(tidegate, name) - milliseconds_alone(app, folder) for name, app in apps.items()]
    return [Figure("Added by a wake", "ms", added, 50)]
