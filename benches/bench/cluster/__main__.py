"""Runs the cluster benchmarks, prints their figures, and fails if one misses its target."""

import argparse
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from ..figure import Figure, Report
from ..harness import clean_up_on_sigterm
from ..options import Names, count, duration
from . import capacity, cpu, dozing, gateways, outage, real_apps, rollouts, scaling, soak
from .harness import Namespace, temporary_namespace
from .options import Options
from .sleeping_services import SleepingServices

Benchmark = Callable[[Namespace], Iterable[Figure]]

# These take no options, and `ADJUSTABLE` ones do.
FIXED: dict[str, Benchmark] = {
    "cold-start": scaling.cold_start,
    "burst": scaling.burst,
    "traffic-edit": rollouts.traffic_edit,
    "rollback": rollouts.rollback,
    "slots": gateways.slots,
    "fairness": gateways.fairness,
    "failover": gateways.failover,
    "switch": capacity.switch,
    "ten-models": capacity.ten_models,
    "doze": dozing.without_agent,
    "paging": dozing.with_agent,
    "crowded-node": dozing.crowded_node,
}
ADJUSTABLE = {"cpu": cpu.measure, "soak": soak.measure}
# In order of size. They run last, because Kubernetes takes a long time to delete so many Services.
SLEEPING_SERVICES_STEPS: list[tuple[str, Callable[[SleepingServices], Iterable[Figure]]]] = [
    ("sleepers", SleepingServices.sleepers),
    ("thousands", SleepingServices.thousands_baseline),
    ("churn", SleepingServices.churn),
    ("outage", outage.measure),
    ("thousands", SleepingServices.thousands),
]
ROWS = [*FIXED, *ADJUSTABLE, *dict(SLEEPING_SERVICES_STEPS)]
WITH_REAL_APPS = ["doze", "paging", "crowded-node"]
LONG = [*WITH_REAL_APPS, "soak", "thousands"]


def parse() -> Options:
    parser = argparse.ArgumentParser(prog="benches/run-cluster", description=__doc__)
    add = parser.add_argument
    rows = f"{', '.join(ROWS)} (default: all but {', '.join(LONG)})"
    add("--only", type=Names(ROWS), action="extend", metavar="ROW,...", help=rows)
    add("--rounds", type=count, default=5, help="of churn and thousands; cpu has six times as many (default: 5)")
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
    with temporary_namespace() as namespace:
        yield from benchmark(namespace)


def main() -> int:
    options = parse()
    if options.check:
        if set(options.only) & set(WITH_REAL_APPS):
            for app in real_apps.APPS:
                app.install()
        return 0
    clean_up_on_sigterm()
    print(f"{len(os.sched_getaffinity(0))} cores, load average {os.getloadavg()[0]:.1f}", end="\n\n", flush=True)
    report = Report()
    for name, benchmark in (
        FIXED | {key: partial(measure, options=options) for key, measure in ADJUSTABLE.items()}
    ).items():
        if name in options.only:
            report.run(name, partial(in_a_namespace, benchmark))

    def sleeping_services_rows(namespace: Namespace) -> list[Figure]:
        services = SleepingServices(namespace, options)
        for name, step in SLEEPING_SERVICES_STEPS:
            if name in options.only:
                report.run(name, partial(step, services))
        return []

    if any(name in options.only for name, _ in SLEEPING_SERVICES_STEPS):
        report.run("the sleeping Services", partial(in_a_namespace, sleeping_services_rows))
    return report.finish()


sys.exit(main())
