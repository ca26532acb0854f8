"""Light load in the background, which counts its failures."""

import http.client
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from ..figure import Figure
from .harness import Address, Client, Namespace


@dataclass
class Outcomes:
    # A status or an error for each request. Appending to a list is thread-safe, so there is no lock.
    results: list[int | str] = field(default_factory=list)

    def send(self, client: Client, path: str = "/") -> None:
        try:
            self.results.append(client.send(path)[0])
        except (OSError, http.client.HTTPException) as error:
            self.results.append(repr(error))
            client.connection.close()

    def failures(self, title: str) -> Figure:
        if not self.results:
            raise RuntimeError(f"{title}: no request was sent")
        if failed := Counter(outcome for outcome in self.results if outcome != http.HTTPStatus.OK):
            print(f"{title}: {dict(failed)}")
        return Figure(f"{title}: failed requests, of {len(self.results):,}", "", [failed.total()], 0)


@contextmanager
def background_load(outcomes: Outcomes, clients: list[Client], path: str = "/", pause: float = 0.05) -> Iterator[None]:
    """Each client sends one request after another, and takes a new connection after every hundred."""
    stop = threading.Event()

    def call(client: Client) -> None:
        while not stop.is_set():
            with closing(client.connection):
                for _ in range(100):
                    outcomes.send(client, path)
                    if stop.wait(pause):
                        break

    with ThreadPoolExecutor(len(clients)) as pool:
        runs = [pool.submit(call, client) for client in clients]
        try:
            yield
        finally:
            stop.set()
    for run in runs:
        run.result()


def clients_for(namespace: Namespace, gateways: list[Address], service: str) -> list[Client]:
    return [namespace.client(gateway, service) for gateway in gateways]
