"""Runs the benchmarks, prints their figures, and fails if one misses its target."""

import argparse
import os
import platform
import resource
import subprocess
import sys
from pathlib import Path

from . import cpu, memory, reserve, wake

BENCHMARKS = {"cpu": cpu.measure, "wake": wake.measure, "reserve": reserve.measure, "memory": memory.measure}


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    nginx = subprocess.run(["nginx", "-v"], capture_output=True, text=True, check=True).stderr.split()[2]
    return (
        f"{next(models, platform.machine())}, {len(os.sched_getaffinity(0))} cores, "
        f"Linux {platform.release()}, {nginx}, load average {os.getloadavg()[0]:.1f}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="benches/run", description=__doc__, epilog="Set TIDEGATE to measure a binary that is already built."
    )
    parser.add_argument("--only", choices=BENCHMARKS, action="append", help="run this benchmark; may be repeated")
    chosen = parser.parse_args().only or BENCHMARKS

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print(describe_machine(), end="\n\n", flush=True)
    missed = False
    for name in chosen:
        for figure in BENCHMARKS[name]():
            print(figure, flush=True)
            missed |= figure.misses_target()
    return int(missed)


sys.exit(main())
