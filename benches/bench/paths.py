"""What a request costs when its host has 1,000 paths, over what it costs with one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from . import harness, ingresses, load
from .figure import Figure, ratios
from .options import Options

COUNT = 1000
# All paths are equally long, so the last is also the last to be tried.
WORKLOAD = replace(load.WORKLOADS["get"], path=f"/svc{COUNT - 1:03}/items/42")
# By kind: the path of service `n`, the Ingress's annotations, and the target.
KINDS = {"prefix": ("/svc{n:03}/", {}, 1.1), "regex": (r"/svc{n:03}/(\w+)/(\d+)", {"use-regex": "true"}, 2)}


@contextmanager
def serving(kind: str, count: int, wrapper: Sequence[str] = ()) -> Iterator[harness.Tidegate]:
    """Runs Tidegate with the last `count` paths of this kind. `wrapper` is a command to run it under."""
    template, annotations, _ = KINDS[kind]
    with ingresses.serving(program=[*harness.on_proxy_core(), *wrapper, harness.binary()]) as (tidegate, _):
        paths = [template.format(n=n) for n in range(COUNT - count, COUNT)]
        tidegate.write("paths", [ingresses.ingress("paths", paths, annotations)])
        harness.wait_for("the paths", lambda: ingresses.is_served(tidegate, WORKLOAD.path))
        tidegate.wait_until_idle()
        yield tidegate


def measure(options: Options) -> Iterator[Figure]:
    for kind, (_, _, at_most) in KINDS.items():
        with serving("prefix", 1) as one, serving(kind, COUNT) as many:
            runners = [load.Runner(WORKLOAD, load.Target(each.port), [each.pid]) for each in (one, many)]
            with_one, with_many = load.take_turns(runners, options.rounds, options.seconds)
        yield Figure(f"CPU with {COUNT:,} {kind} paths, over one path", "×", ratios(with_many, with_one), at_most)
