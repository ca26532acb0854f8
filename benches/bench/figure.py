"""A measured quantity, its spread and its target."""

import statistics
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    unit: str
    samples: list[float]
    at_most: float | None = None

    def misses_target(self) -> bool:
        return self.at_most is not None and statistics.median(self.samples) > self.at_most

    def __str__(self) -> str:
        line = f"{self.name:<42}{statistics.median(self.samples):8.2f} {self.unit:<4}"
        if len(self.samples) > 1:
            low, _, high = statistics.quantiles(self.samples, n=4)
            line += f" quartiles {low:.2f}-{high:.2f}, range {min(self.samples):.2f}-{max(self.samples):.2f}"
            line += f", n={len(self.samples)}"
        if self.at_most is not None:
            line += f"  [at most {self.at_most:g}: {'MISSED' if self.misses_target() else 'met'}]"
        return line.rstrip()
