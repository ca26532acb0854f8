"""What the command line can adjust."""

import argparse
import math
from pathlib import Path


class Options(argparse.Namespace):
    only: list[str]
    peers: list[str]
    rounds: int
    seconds: float
    rate: int | None
    connections: int
    routes: int
    services: int
    requests: int
    chart: Path
    profile: Path | None


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, in place of {text!r}")
    return int(text)


def duration(text: str) -> float:
    if not 0.1 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected at least 0.1, in place of {text!r}")
    return float(text)


class Names:
    """An argument's type: some of these names, with commas between them."""

    def __init__(self, known: list[str]) -> None:
        self.known = known

    def __call__(self, text: str) -> list[str]:
        names = text.split(",")
        for name in names:
            if name not in self.known:
                raise argparse.ArgumentTypeError(f"{name!r} is unknown: choose from {', '.join(self.known)}")
        return names
