"""Tidegate beside the other proxies, in interleaved rounds."""

import random
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from . import chart, contestants, load
from .contestants import BUILDS, Contestant
from .figure import Figure, number, ratios, span, table
from .load import WORKS, RequestsFailed
from .options import Options

ROWS = [*WORKS, "latency"]
FAILED = "**failed**"
BEHIND = "falls behind"


@dataclass
class Row:
    name: str
    title: str
    unit: str
    # By contestant, a sample for each round.
    samples: dict[str, list[float]] = field(default_factory=dict)
    # By contestant, why it has no samples.
    absent: dict[str, str] = field(default_factory=dict)

    def ratio(self, ours: str, theirs: str, at_most: float | None = None) -> Figure:
        samples = ratios(self.samples[ours], self.samples[theirs])
        return Figure(f"{self.title}: {ours} over {theirs}", "×", samples, at_most)

    def targets(self) -> list[Figure]:
        bounds = {"nginx": 1.25 if self.name == "get" else 1.5}
        if self.name not in ("get", "browser", "latency"):
            bounds |= {"Traefik": 1, "Envoy": 1}
        pairs = [(ours, theirs) for ours in BUILDS.values() for theirs in bounds]
        return [self.ratio(a, b, bounds[b]) for a, b in pairs if a in self.samples and b in self.samples]

    def over_nginx(self) -> dict[str, Figure]:
        return {title: self.ratio(title, "nginx") for title in self.samples if "nginx" in self.samples}

    def cell(self, title: str) -> str:
        if title in self.absent:
            return self.absent[title]
        own = Figure(title, self.unit, self.samples[title])
        if title == "nginx" or "nginx" not in self.samples:
            return f"{number(own.median)} {self.unit} ({span(*own.quartiles)})"
        ratio = self.ratio(title, "nginx")
        return f"{number(ratio.median)}× ({span(*ratio.quartiles)})"


def play(row: Row, everyone: list[Contestant], rounds: int, turn: Callable[[Contestant], float | None]) -> Row:
    """Gives each a turn in every round, in a shuffled order. One that fails a request is out."""
    results: dict[str, list[float | None]] = {it.title: [] for it in everyone}
    shuffler = random.Random(row.name)
    for _ in range(rounds):
        for contestant in shuffler.sample(everyone, len(everyone)):
            if contestant.title not in row.absent:
                try:
                    results[contestant.title].append(turn(contestant))
                except RequestsFailed as error:
                    print(f"{contestant.title} FAILED: {error}", flush=True)
                    row.absent[contestant.title] = FAILED
    for title, samples in results.items():
        if 2 * samples.count(None) >= rounds:
            row.absent.setdefault(title, BEHIND)
        if title not in row.absent:
            # A round in which it fell behind counts as its worst.
            worst = max(it for it in samples if it is not None)
            row.samples[title] = [worst if it is None else it for it in samples]
    return row


def cpu(name: str, everyone: list[Contestant], options: Options) -> Row:
    work = WORKS[name]
    runners = {it.title: load.Runner(work, it.doors[work.listener], [it.pid]) for it in everyone}
    row = Row(name, work.title, "µs")
    return play(row, everyone, options.rounds, lambda it: runners[it.title].run(options.seconds).cpu_microseconds)


def latency(everyone: list[Contestant], options: Options) -> Row:
    nginx = load.Runner(WORKS["get"], next(it.doors["http"] for it in everyone if it.title == "nginx"), [])
    runs = (nginx.run(options.seconds) for _ in range(3))
    # The pacing takes whole thousands.
    rate = max(1000, round(options.rate or statistics.median(it.per_second for it in runs) / 2, -3))
    row = Row("latency", f"p99 at {rate:,.0f} a second", "ms")
    return play(row, everyone, options.rounds, lambda it: load.p99_at_rate(it.doors["http"], rate, 2 * options.seconds))


def measure(options: Options) -> Iterator[Figure]:
    rows = []
    with contestants.started(options.peers, tls="tls" in options.only) as everyone:
        titles = [it.title for it in everyone]
        for name in (name for name in ROWS if name in options.only):
            rows.append(latency(everyone, options) if name == "latency" else cpu(name, everyone, options))
            yield from rows[-1].targets()

    print("\nCPU per request, and latency. A ratio is to nginx, round by round. Quartiles are in brackets.\n")
    print(table(["Work", *titles], [[row.title, *map(row.cell, titles)] for row in rows]), end="\n\n")
    if panels := {row.title: row.over_nginx() for row in rows if "nginx" in row.samples}:
        options.chart.parent.mkdir(parents=True, exist_ok=True)
        options.chart.write_text(chart.draw(panels, titles))
        print(f"The chart is in {options.chart}.\n")

    needed = [*BUILDS.values(), "nginx"]
    if bad := [row.name for row in rows if FAILED in row.absent.values() or any(it in row.absent for it in needed)]:
        raise RequestsFailed(f"these rows failed: {', '.join(bad)}")
