"""User-space instructions per warm request, counted by callgrind, so that a regression shows on a noisy machine.

The kernel's work is not counted. To name the functions in a profile, callgrind must be newer than Debian 12's.
"""

import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from . import harness, load, paths, production, proxies, standalone
from .figure import Figure
from .options import Options

# Enough to keep the gateway busy under callgrind, so that no instructions go to parking its thread.
REQUESTS_AT_ONCE = 16
# By row: the most instructions that a request may take. Each is about 5% above the count when it was set.
# Large bodies get more room, since the number of their reads depends on timing.
LIMITS = {
    "get": 25_200,
    "browser": 31_500,
    "tls": 47_100,
    "grpc": 96_500,
    "post": 28_400,
    "download": 75_000,
    "upload": 82_000,
    "connect": 32_900,
    "handshake": 1_404_000,
    "resume": 1_272_000,
    "production": 84_100,
    "prefix": 27_500,
    "regex": 29_500,
}
# These rows send this many times fewer requests.
COSTLY = dict.fromkeys(["download", "upload", "handshake", "resume"], 20)


def profile_of(pid: int, folder: Path, workload: load.Workload, target: load.Target, requests: int) -> Path:
    """Sends the requests, and then dumps the profile of everything since the previous dump."""
    load.send(workload, target, requests)
    earlier = set(folder.glob(f"callgrind.{pid}.*"))
    subprocess.run(["vgdb", f"--pid={pid}", "dump"], capture_output=True, check=True, timeout=120)
    (profile,) = set(folder.glob(f"callgrind.{pid}.*")) - earlier
    return profile


def total(profile: Path) -> int:
    return int(re.findall(r"^totals: (\d+)", profile.read_text(), re.MULTILINE)[0])


def count(name: str, workload: load.Workload, pid: int, target: load.Target, folder: Path, options: Options) -> Figure:
    workload = replace(workload, connections=min(workload.connections, max(1, REQUESTS_AT_ONCE // workload.streams)))
    few = max(options.requests // COSTLY.get(name, 1), REQUESTS_AT_ONCE)
    # The difference between the two runs cancels out the fixed cost of connecting.
    _warm_up, short, long = (profile_of(pid, folder, workload, target, n) for n in (few, few, 4 * few))
    if options.profile:
        options.profile.mkdir(parents=True, exist_ok=True)
        kept = shutil.copy(long, options.profile / f"callgrind.{name}")
        print(f"For the profile of {4 * few:,} requests: callgrind_annotate {kept}")
    instructions = (total(long) - total(short)) / (3 * few)
    return Figure(f"{workload.title}: instructions per request", "", [instructions], LIMITS[name])


def configure(gateway: standalone.Gateway, keys: Path, is_production: bool) -> None:
    """Gives it the comparison's route. `tidegate run` cannot start apps under valgrind."""
    pem = [(keys / name).read_text() for name in ("tls.crt", "tls.key")]
    certificate = {"listener": "Public", "names": [], "source": "bench", "pem": pem}
    route = standalone.route("app", filters=production.FILTERS if is_production else [])
    gateway.update(
        {"app": route | {"certificates": [certificate]}}, {}, {"max_held_total": 10_000, "access_log": is_production}
    )
    gateway.wait_applied()


def measure(options: Options) -> Iterator[Figure]:
    with harness.scratch_folder() as folder:
        callgrind = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={folder}/callgrind.%p"]
        with (
            standalone.app(folder) as port,
            standalone.app(folder, "grpc-app.sh") as grpc_port,
            standalone.gateway(folder, port, callgrind) as gateway,
        ):
            proxies.make_certificate(folder)
            gateway.update({"grpc": standalone.route("grpc")}, standalone.pools("grpc", grpc_port, "H2c"))
            targets = proxies.targets(gateway.port, gateway.tls_port)
            for name, workload in load.WORKLOADS.items():
                configure(gateway, folder, is_production=name == "production")
                yield count(name, workload, gateway.pid, targets[workload.listener], folder, options)
        for kind in paths.KINDS:
            with paths.serving(kind, paths.COUNT, callgrind) as crowded:
                workload = replace(paths.WORKLOAD, title=f"{paths.COUNT:,} {kind} paths")
                yield count(kind, workload, crowded.pid, load.Target(crowded.port), folder, options)
