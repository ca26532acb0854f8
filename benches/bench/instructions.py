"""User-space instructions per warm request, counted by callgrind, so that a regression shows on a noisy machine."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from . import alone, load, rig
from .figure import Figure
from .options import Options

# Enough to keep the slowed gateway busy, so that it never parks its thread.
CONNECTIONS = 16


def profile_of(gateway: alone.Gateway, folder: Path, work: load.Work, requests: int) -> Path:
    """The profile from the last dump until these requests have been answered."""
    load.send(work, load.Door(gateway.port), requests)
    earlier = set(folder.glob("callgrind.*"))
    subprocess.run(["vgdb", f"--pid={gateway.pid}", "dump"], capture_output=True, check=True, timeout=120)
    (profile,) = set(folder.glob("callgrind.*")) - earlier
    return profile


def total(profile: Path) -> int:
    return int(re.findall(r"^totals: (\d+)", profile.read_text(), re.MULTILINE)[0])


def measure(options: Options) -> Iterator[Figure]:
    callgrind = ["valgrind", "--tool=callgrind", "--callgrind-out-file=callgrind.%p"]
    few = max(options.requests, CONNECTIONS)
    with rig.scratch_folder() as folder, alone.app(folder) as port, alone.gateway(folder, port, callgrind) as gateway:
        for name in ("get", "browser"):
            work = replace(load.WORKS[name], connections=CONNECTIONS)
            _warm_up, short, long = (profile_of(gateway, folder, work, n) for n in (few, few, 4 * few))
            if options.profile:
                options.profile.mkdir(parents=True, exist_ok=True)
                kept = shutil.copy(long, options.profile / f"callgrind.{name}")
                print(f"For the profile of {4 * few:,} requests: callgrind_annotate {kept}")
            yield Figure(f"{work.title}: instructions per request", "", [(total(long) - total(short)) / (3 * few)])
