"""A measured quantity, its spread and its target, and the report that they make."""

import statistics
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Figure:
    name: str
    unit: str
    samples: list[float]
    at_most: float | None = None
    at_least: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def quartiles(self) -> tuple[float, float]:
        if len(self.samples) == 1:
            return self.median, self.median
        low, _, high = statistics.quantiles(self.samples, n=4, method="inclusive")
        return low, high

    def misses_target(self) -> bool:
        too_high = self.at_most is not None and self.median > self.at_most
        return too_high or (self.at_least is not None and self.median < self.at_least)

    def cells(self) -> list[str]:
        """Its name, median, quartiles, range, number of samples and target."""
        spreads = [span(*self.quartiles), span(min(self.samples), max(self.samples))]
        bounds = {"At most": self.at_most, "At least": self.at_least}
        target = ", ".join(f"{words} {bound:g}" for words, bound in bounds.items() if bound is not None)
        return [
            self.name,
            number(self.median) + (self.unit if self.unit in ("", "×", "%") else f" {self.unit}"),
            *(spreads if len(self.samples) > 1 else ["", ""]),
            str(len(self.samples)),
            target + (": **missed**" if self.misses_target() else ""),
        ]

    def __str__(self) -> str:
        name, median, quartiles, extremes, samples, target = self.cells()
        line = f"{name:<64}{median:>11}"
        if quartiles:
            line += f"  quartiles {quartiles}, range {extremes}, n={samples}"
        return line + (f"  [{target}]" if target else "")


def number(value: float) -> str:
    """Formats a float with about three significant digits, and an integer exactly."""
    if isinstance(value, int) or abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:,.2f}"


def span(low: float, high: float) -> str:
    return f"{number(low)}–{number(high)}"


def ratios(ours: list[float], theirs: list[float]) -> list[float]:
    return [a / b for a, b in zip(ours, theirs, strict=True)]


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Formats a Markdown table."""
    lines = [f"| {' | '.join(cells)} |" for cells in [head, *rows]]
    lines.insert(1, "|---" * len(head) + "|")
    return "\n".join(lines)


@dataclass
class Report:
    figures: list[Figure] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)

    def run(self, name: str, measure: Callable[[], Iterable[Figure]]) -> None:
        """Prints figures as they come. If the benchmark fails, that is recorded and the others still run."""
        try:
            for figure in measure():
                print(figure, flush=True)
                self.figures.append(figure)
        except Exception:
            print(f"{traceback.format_exc()}{name} FAILED\n", flush=True)
            self.failed.append(name)

    def finish(self) -> int:
        """Prints the table, and returns the exit code."""
        if self.figures:
            head = ["Measure", "Median", "Quartiles", "Range", "Samples", "Target"]
            print(f"\n{table(head, [figure.cells() for figure in self.figures])}")
        if self.failed:
            print(f"\nFAILED: {', '.join(self.failed)}")
        return int(bool(self.failed) or any(figure.misses_target() for figure in self.figures))
