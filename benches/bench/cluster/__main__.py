"""Runs the cluster benchmarks, prints their figures, and fails if one misses its target."""

import argparse
import os
import sys

from . import gateways, releases, scaling
from .rig import namespace

BENCHMARKS = {
    "cold-start": scaling.cold_start,
    "burst": scaling.burst,
    "traffic-edit": releases.traffic_edit,
    "rollback": releases.rollback,
    "slots": gateways.slots,
    "fairness": gateways.fairness,
    "failover": gateways.failover,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/run-cluster", description=__doc__)
    parser.add_argument("--only", choices=BENCHMARKS, action="append", help="run this benchmark; may be repeated")
    chosen = parser.parse_args().only or BENCHMARKS

    print(f"{len(os.sched_getaffinity(0))} cores, load average {os.getloadavg()[0]:.1f}", end="\n\n", flush=True)
    missed = False
    for name in chosen:
        with namespace() as space:
            for figure in BENCHMARKS[name](space):
                print(figure, flush=True)
                missed |= figure.misses_target()
    return int(missed)


sys.exit(main())
