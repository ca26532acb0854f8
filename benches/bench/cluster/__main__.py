"""Runs the cluster benchmarks, prints their figures, and fails if one misses its target."""

import argparse
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from ..figure import Figure, Report
from ..options import Names, count, duration
from ..rig import clean_up_on_sigterm
from . import cpu, gateways, outage, releases, scaling, soak
from .fleet import Fleet
from .options import Options
from .rig import Namespace, namespace

Benchmark = Callable[[Namespace], Iterable[Figure]]

FIXED: dict[str, Benchmark] = {
    "cold-start": scaling.cold_start,
    "burst": scaling.burst,
    "traffic-edit": releases.traffic_edit,
    "rollback": releases.rollback,
    "slots": gateways.slots,
    "fairness": gateways.fairness,
    "failover": gateways.failover,
}
ADJUSTABLE = {"cpu": cpu.measure, "soak": soak.measure}
# In order of size. They come last, since Kubernetes takes long to delete a fleet.
FLEET_STEPS: list[tuple[str, Callable[[Fleet], Iterable[Figure]]]] = [
    ("sleepers", Fleet.sleepers),
    ("thousands", Fleet.hundreds),
    ("churn", Fleet.churn),
    ("outage", outage.measure),
    ("thousands", Fleet.thousands),
]
ROWS = [*FIXED, *ADJUSTABLE, *dict(FLEET_STEPS)]
LONG = ["soak", "thousands"]


def parse() -> Options:
    parser = argparse.ArgumentParser(prog="benches/run-cluster", description=__doc__)
    add = parser.add_argument
    rows = f"{', '.join(ROWS)} (default: all but {' and '.join(LONG)})"
    add("--only", type=Names(ROWS), action="extend", metavar="ROW,...", help=rows)
    add("--rounds", type=count, default=5, help="of churn and thousands; cpu has three times as many (default: 5)")
    add("--seconds", type=duration, default=0.5, help="of each turn of cpu (default: 0.5)")
    add("--sleepers", type=count, default=300, help="Services for sleepers, and for thousands' baseline (default: 300)")
    add("--crowd", type=count, default=500, help="Services for churn and outage (default: 500)")
    add("--thousands", type=count, default=3000, help="Services for thousands (default: 3000)")
    add("--idle-seconds", type=duration, default=30, help="over which idle CPU and writes are counted (default: 30)")
    add("--outage-seconds", type=duration, default=70, help="of each outage; a failing probe kills in 60 (default: 70)")
    add("--soak-minutes", type=count, default=30, help="at least 2 (default: 30)")
    add("--check", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args(namespace=Options())
    options.only = options.only or [row for row in ROWS if row not in LONG]
    if "thousands" in options.only and options.thousands <= options.sleepers:
        parser.error("--thousands must be above --sleepers")
    if "churn" in options.only and options.crowd < options.rounds + 2:
        parser.error("--crowd must be at least 2 above --rounds, since each round wakes another Service")
    if "cpu" in options.only and not (shutil.which("nginx") and shutil.which("h2load")):
        parser.error("cpu needs nginx and h2load: sudo apt-get install nginx nghttp2-client")
    return options


def in_a_namespace(benchmark: Benchmark) -> Iterator[Figure]:
    with namespace() as space:
        yield from benchmark(space)


def main() -> int:
    options = parse()
    if options.check:
        return 0
    clean_up_on_sigterm()
    print(f"{len(os.sched_getaffinity(0))} cores, load average {os.getloadavg()[0]:.1f}", end="\n\n", flush=True)
    report = Report()
    for name, benchmark in (FIXED | {key: partial(it, options=options) for key, it in ADJUSTABLE.items()}).items():
        if name in options.only:
            report.run(name, partial(in_a_namespace, benchmark))

    def fleet_rows(space: Namespace) -> list[Figure]:
        fleet = Fleet(space, options)
        for name, step in FLEET_STEPS:
            if name in options.only:
                report.run(name, partial(step, fleet))
        return []

    if any(name in options.only for name, _ in FLEET_STEPS):
        report.run("the fleet", partial(in_a_namespace, fleet_rows))
    return report.finish()


sys.exit(main())
