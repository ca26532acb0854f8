"""How long a release build takes from nothing, on two cores. The crates must have been downloaded."""

import os
import subprocess
import tempfile
import time

from .figure import Figure
from .options import Options


def measure(_: Options) -> list[Figure]:
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    with tempfile.TemporaryDirectory(prefix="tidegate-build-") as folder:
        began = time.monotonic()
        build = ["cargo", "build", "--release", "--locked", "--offline", "--quiet", f"--target-dir={folder}"]
        subprocess.run(["taskset", "-c", cores, *build], check=True)
        return [Figure("A cold release build on 2 cores", "min", [(time.monotonic() - began) / 60], 10)]
