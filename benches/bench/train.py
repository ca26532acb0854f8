"""The load that trains a profile-guided build: every kind of request that is benchmarked, and some wakes."""

from pathlib import Path

from . import harness, load, proxies

# In rough proportion to what a frontend sees. These are counts and not durations, so that
# a slow machine makes the same profile.
REQUESTS = {
    "get": 20_000,
    "browser": 20_000,
    "tls": 10_000,
    "grpc": 5_000,
    "post": 5_000,
    "download": 100,
    "upload": 100,
    "connect": 3_000,
    "handshake": 200,
    "resume": 200,
}
PRODUCTION_REQUESTS = {"production": 10_000}
SLEEPERS, WOKEN = 100, 10


def serve(keys: Path, is_production: bool) -> None:
    with proxies.build("TIDEGATE", keys, is_production) as (tidegate, _):
        for name, requests in (PRODUCTION_REQUESTS if is_production else REQUESTS).items():
            workload = load.WORKLOADS[name]
            load.send(workload, tidegate.targets[workload.listener], requests)
            print(f"{workload.title}: {requests:,} requests", flush=True)


def wake(folder: Path) -> None:
    names = [f"app-{n}" for n in range(SLEEPERS)]
    with harness.tidegate(folder) as tidegate:
        tidegate.serve([harness.service(name, ["sh", "app.sh", "0"], folder, {"initial-scale": 0}) for name in names])
        for name in names[:WOKEN]:
            load.send(load.WORKLOADS["browser"], load.Target(tidegate.port, harness.host(name)), 64)
    print(f"Wakes: {WOKEN}")


with harness.scratch_folder() as scratch:
    proxies.make_certificate(scratch)
    serve(scratch, is_production=False)
    serve(scratch, is_production=True)
    wake(scratch)
