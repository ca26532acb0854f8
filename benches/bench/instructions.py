"""User-space instructions per warm request, counted by callgrind, so that a regression shows on a noisy machine."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from . import harness, load, standalone
from .figure import Figure
from .options import Options

# Enough to keep the gateway busy under callgrind, so that no instructions go to parking its thread.
CONNECTIONS = 16


def profile_of(gateway: standalone.Gateway, folder: Path, workload: load.Workload, requests: int) -> Path:
    """Sends the requests, and then dumps the profile of everything since the previous dump."""
    load.send(workload, load.Target(gateway.port), requests)
    earlier = set(folder.glob("callgrind.*"))
    subprocess.run(["vgdb", f"--pid={gateway.pid}", "dump"], capture_output=True, check=True, timeout=120)
    (profile,) = set(folder.glob("callgrind.*")) - earlier
    return profile


def total(profile: Path) -> int:
    return int(re.findall(r"^totals: (\d+)", profile.read_text(), re.MULTILINE)[0])


def measure(options: Options) -> Iterator[Figure]:
    callgrind = ["valgrind", "--tool=callgrind", "--callgrind-out-file=callgrind.%p"]
    few = max(options.requests, CONNECTIONS)
    with (
        harness.scratch_folder() as folder,
        standalone.app(folder) as port,
        standalone.gateway(folder, port, callgrind) as gateway,
    ):
        for name in ("get", "browser"):
            workload = replace(load.WORKLOADS[name], connections=CONNECTIONS)
            # The difference between the two runs cancels out the fixed cost of connecting.
            _warm_up, short, long = (profile_of(gateway, folder, workload, n) for n in (few, few, 4 * few))
            if options.profile:
                options.profile.mkdir(parents=True, exist_ok=True)
                kept = shutil.copy(long, options.profile / f"callgrind.{name}")
                print(f"For the profile of {4 * few:,} requests: callgrind_annotate {kept}")
            yield Figure(f"{workload.title}: instructions per request", "", [(total(long) - total(short)) / (3 * few)])
