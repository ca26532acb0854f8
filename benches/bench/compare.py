"""Tidegate beside the other proxies, in interleaved rounds.

After a warm-up, each proxy has one turn a round, in a shuffled order. CPU time is the kernel's count for the whole
process, over the requests sent. Ratios are taken round by round, because the machine's speed drifts.

Latency is measured at half of the rate that nginx reaches in the same run. It includes the wait for the core that
h2load shares with the apps. A turn that overruns by a fifth counts as that proxy's worst, and a proxy that overruns
in half of its turns falls behind.
"""

import random
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from . import chart, load, proxies
from .figure import Figure, number, ratios, span, table
from .load import WORKLOADS, RequestsFailed
from .options import Options
from .proxies import BUILDS, Proxy

ROWS = [*WORKLOADS, "latency"]
FAILED = "**failed**"
BEHIND = "falls behind"
# By row: the proxy to beat, and the highest ratio to it for each of the builds.
TARGETS = {
    **dict.fromkeys(["get", "browser", "post", "connect"], ("nginx", (1.0, 0.9))),
    **dict.fromkeys(["tls", "grpc", "upload"], ("HAProxy", (1.1, 1.0))),
    **dict.fromkeys(["download", "handshake", "resume", "production"], ("nginx", (1.0, 1.0))),
    "latency": ("nginx", (1.2, 1.2)),
}


@dataclass
class Row:
    name: str
    title: str
    unit: str
    # By proxy, a sample for each round.
    samples: dict[str, list[float]] = field(default_factory=dict)
    # By proxy, why it has no samples.
    absent: dict[str, str] = field(default_factory=dict)

    def ratio(self, ours: str, theirs: str, at_most: float | None = None) -> Figure:
        samples = ratios(self.samples[ours], self.samples[theirs])
        return Figure(f"{self.title}: {ours} over {theirs}", "×", samples, at_most)

    def targets(self) -> list[Figure]:
        theirs, bounds = TARGETS[self.name]
        builds = zip(BUILDS.values(), bounds, strict=True)
        return [self.ratio(ours, theirs, bound) for ours, bound in builds if {ours, theirs} <= self.samples.keys()]

    def over_nginx(self) -> dict[str, Figure]:
        return {title: self.ratio(title, "nginx") for title in self.samples if "nginx" in self.samples}

    def cell(self, title: str) -> str:
        if title not in self.samples:
            return self.absent.get(title, "")
        figure = Figure(title, self.unit, self.samples[title])
        if title == "nginx" or "nginx" not in self.samples:
            return f"{number(figure.median)} {self.unit} ({span(*figure.quartiles)})"
        ratio = self.ratio(title, "nginx")
        return f"{number(ratio.median)}× ({span(*ratio.quartiles)})"


def run_rounds(row: Row, all_proxies: list[Proxy], rounds: int, measure_once: Callable[[Proxy], float | None]) -> Row:
    """Measures each proxy once a round, in a shuffled order. A proxy that fails a request is not measured again."""
    results: dict[str, list[float | None]] = {proxy.title: [] for proxy in all_proxies}
    shuffler = random.Random(row.name)
    for _ in range(rounds):
        for proxy in shuffler.sample(all_proxies, len(all_proxies)):
            if proxy.title not in row.absent:
                try:
                    results[proxy.title].append(measure_once(proxy))
                except RequestsFailed as error:
                    print(f"{proxy.title} FAILED: {error}", flush=True)
                    row.absent[proxy.title] = FAILED
    for title, samples in results.items():
        if 2 * samples.count(None) >= rounds:
            row.absent.setdefault(title, BEHIND)
        if title not in row.absent:
            # A round in which it fell behind counts as its worst.
            worst = max(sample for sample in samples if sample is not None)
            row.samples[title] = [worst if sample is None else sample for sample in samples]
    return row


def cpu(name: str, all_proxies: list[Proxy], options: Options) -> Row:
    workload = WORKLOADS[name]
    runners = {
        proxy.title: load.Runner(workload, proxy.targets[workload.listener], [proxy.pid]) for proxy in all_proxies
    }
    row = Row(name, workload.title, "µs")
    return run_rounds(
        row, all_proxies, options.rounds, lambda proxy: runners[proxy.title].run(options.seconds).cpu_microseconds
    )


def latency(all_proxies: list[Proxy], options: Options) -> Row:
    nginx = load.Runner(
        WORKLOADS["get"], next(proxy.targets["http"] for proxy in all_proxies if proxy.title == "nginx"), []
    )
    runs = (nginx.run(options.seconds) for _ in range(3))
    # `load.p99_at_rate` can only pace a multiple of 1,000 requests a second.
    rate = max(1000, round(options.rate or statistics.median(run.per_second for run in runs) / 2, -3))
    row = Row("latency", f"p99 at {rate:,.0f} a second", "ms")
    return run_rounds(
        row,
        all_proxies,
        options.rounds,
        lambda proxy: load.p99_at_rate(proxy.targets["http"], rate, 5 * options.seconds),
    )


def measure(options: Options) -> Iterator[Figure]:
    rows = []
    with proxies.started(
        options.peers,
    ) as all_proxies:
        titles = [proxy.title for proxy in all_proxies]
        for name in (name for name in ROWS if name in options.only and name != "production"):
            rows.append(latency(all_proxies, options) if name == "latency" else cpu(name, all_proxies, options))
            yield from rows[-1].targets()
    if "production" in options.only:
        with proxies.started(["nginx"], is_production=True) as all_proxies:
            rows.append(cpu("production", all_proxies, options))
        yield from rows[-1].targets()

    print("\nCPU per request, and latency. A ratio is to nginx, round by round. Quartiles are in brackets.\n")
    print(table(["Work", *titles], [[row.title, *map(row.cell, titles)] for row in rows]), end="\n\n")
    if panels := {row.title: row.over_nginx() for row in rows if "nginx" in row.samples}:
        options.chart.parent.mkdir(parents=True, exist_ok=True)
        options.chart.write_text(chart.draw(panels, titles))
        print(f"The chart is in {options.chart}.\n")

    needed = [*BUILDS.values(), "nginx"]
    if bad := [
        row.name for row in rows if FAILED in row.absent.values() or any(title in row.absent for title in needed)
    ]:
        raise RequestsFailed(f"these rows failed: {', '.join(bad)}")
