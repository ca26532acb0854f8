"""What the command line can adjust."""

import argparse


class Options(argparse.Namespace):
    only: list[str]
    rounds: int
    seconds: float
    sleepers: int
    crowd: int
    thousands: int
    idle_seconds: float
    outage_seconds: float
    soak_minutes: int
    check: bool
