"""Runs the benchmarks, prints their figures, and fails if one misses its target or a request fails."""

import argparse
import os
import platform
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from . import (
    build_time,
    compare,
    harness,
    ingresses,
    instructions,
    memory,
    paths,
    reserve,
    routes,
    sleeping,
    streams,
    tcp,
    wake,
    workers,
)
from .figure import Report
from .options import Names, Options, count, duration
from .peers import PEERS
from .proxies import BUILDS

BENCHMARKS = {
    "routes": routes.measure,
    "paths": paths.measure,
    "workers": workers.measure,
    "sleeping": sleeping.measure,
    "ingresses": ingresses.measure,
    "memory": memory.measure,
    "instructions": instructions.measure,
    "streams": streams.measure,
    "tcp": tcp.measure,
    "wake": wake.measure,
    "reserve": reserve.measure,
    "build": build_time.measure,
}
EPILOG = """TIDEGATE names a binary that is already built. TIDEGATE_PGO names a second one for the comparison, such as
that of scripts/build-pgo."""


def describe_machine(peers: list[str]) -> str:
    def version(program: str) -> str:
        output = subprocess.run([program, PEERS[program].version_argument], capture_output=True, text=True, check=True)
        return next(iter(re.findall(r"\d+\.\d+\.\d+", output.stdout + output.stderr)), "of an unknown version")

    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    parts = [next(models, platform.machine()), f"{len(os.sched_getaffinity(0))} cores", f"Linux {platform.release()}"]
    parts += [f"{PEERS[program].title} {version(program)}" for program in peers]
    return ", ".join([*parts, f"load average {os.getloadavg()[0]:.1f}"])


def parse() -> Options:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__, epilog=EPILOG)
    add = parser.add_argument
    rows = f"{', '.join(compare.ROWS)}, or compare for all of those; {', '.join(BENCHMARKS)}"
    names = Names(["compare", *compare.ROWS, *BENCHMARKS])
    add("--only", type=names, action="extend", metavar="ROW,...", help=f"{rows} (default: all but build)")
    add("--peers", type=Names(list(PEERS)), metavar="NAME,...", help=f"of {', '.join(PEERS)} (default: all on PATH)")
    add("--rounds", type=count, default=31, help="of each comparison (default: 31)")
    add("--seconds", type=duration, default=0.2, help="of each turn; latency has five times as long (default: 0.2)")
    add("--rate", type=count, help="requests a second for latency (default: half nginx's most)")
    add("--connections", type=count, default=10_000, help="for memory (default: 10000)")
    add("--routes", type=count, default=5000, help="for routes (default: 5000)")
    add("--services", type=count, default=10_000, help="for sleeping (default: 10000)")
    add("--requests", type=count, default=1000, help="of the shorter run of instructions (default: 1000)")
    add("--chart", type=Path, default="target/performance.svg", metavar="FILE", help="(default: %(default)s)")
    add("--profile", type=Path, metavar="FOLDER", help="keep the callgrind profiles of instructions here")
    options = parser.parse_args(namespace=Options())

    options.only = options.only or ["compare", *BENCHMARKS.keys() - {"build"}]
    if "compare" in options.only:
        options.only += compare.ROWS
    found = [program for program in PEERS if shutil.which(program)]
    if not options.peers and found != list(PEERS):
        print(f"Not on PATH, so left out: {', '.join(name for name in PEERS if name not in found)}")
    # Ratios are to nginx, so it always runs.
    options.peers = [program for program in PEERS if program in ["nginx", *(options.peers or found)]]
    for program in options.peers + (["valgrind", "vgdb"] if "instructions" in options.only else []):
        if not shutil.which(program):
            parser.error(f"{program} is not on PATH: install it, or choose others with --only and --peers")
    for variable in BUILDS:
        if os.environ.get(variable) and not shutil.which(harness.binary(variable)):
            parser.error(f"{variable} names {harness.binary(variable)}, which is not a program")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("two cores are needed: one for the proxy, and one for the clients and the apps")
    return options


def main() -> int:
    options = parse()
    harness.raise_file_limit()
    harness.clean_up_on_sigterm()
    print(describe_machine(options.peers), end="\n\n", flush=True)
    report = Report()
    if set(options.only) & set(compare.ROWS):
        report.run("compare", partial(compare.measure, options))
    for name, measure in BENCHMARKS.items():
        if name in options.only:
            report.run(name, partial(measure, options))
    return report.finish()


sys.exit(main())
