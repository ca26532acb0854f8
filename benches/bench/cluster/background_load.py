"""Light load in the background, which counts its failures."""

import http.client
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from ..figure import Figure
from .rig import Address, Caller, Namespace


@dataclass
class Tally:
    # A status or an error, for each request. Threads may append to a list at once.
    outcomes: list[int | str] = field(default_factory=list)

    def send(self, caller: Caller, path: str = "/") -> None:
        try:
            self.outcomes.append(caller.send(path)[0])
        except (OSError, http.client.HTTPException) as error:
            self.outcomes.append(repr(error))
            caller.connection.close()

    def failures(self, title: str) -> Figure:
        if not self.outcomes:
            raise RuntimeError(f"{title}: no request was sent")
        if failed := Counter(it for it in self.outcomes if it != http.HTTPStatus.OK):
            print(f"{title}: {dict(failed)}")
        return Figure(f"{title}: failed requests, of {len(self.outcomes):,}", "", [failed.total()], 0)


@contextmanager
def calling(tally: Tally, callers: list[Caller], path: str = "/", pause: float = 0.05) -> Iterator[None]:
    """Each caller sends one request after another, and takes a new connection after every hundred."""
    stop = threading.Event()

    def call(caller: Caller) -> None:
        while not stop.is_set():
            with closing(caller.connection):
                for _ in range(100):
                    tally.send(caller, path)
                    if stop.wait(pause):
                        break

    with ThreadPoolExecutor(len(callers)) as pool:
        runs = [pool.submit(call, caller) for caller in callers]
        try:
            yield
        finally:
            stop.set()
    for run in runs:
        run.result()


def on_each(space: Namespace, gateways: list[Address], service: str) -> list[Caller]:
    return [space.caller(gateway, service) for gateway in gateways]
