"""What many Ingresses and many regular expressions cost `tidegate run`, and whether a wake waits for them.

Memory is the growth of the resident set once each worker has served each of an Ingress's 1,000 regex paths. Adding an
Ingress includes reading all the files again and saving the state. All Ingresses are compiled again when the port of
the Service behind them changes, and a sleeping app is called at that moment.
"""

import http.client
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from . import harness, memory, standalone, wake
from .figure import Figure
from .harness import Document
from .options import Options

COUNT = 1000
ROUNDS = 7
THREADS = 8
NGINX = "nginx.ingress.kubernetes.io/"


def ingress(name: str, paths: Sequence[str], annotations: dict[str, str]) -> Document:
    """An Ingress on the host of `app`, which all of them share."""
    backend = {"service": {"name": "app", "port": {"name": "http"}}}
    entries = [{"path": path, "pathType": "ImplementationSpecific", "backend": backend} for path in paths]
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": name, "annotations": {NGINX + key: value for key, value in annotations.items()}},
        "spec": {"rules": [{"host": harness.host("app"), "http": {"paths": entries}}]},
    }


def backend(app_port: int, service_port: int = 80) -> list[Document]:
    spec = {"ports": [{"name": "http", "port": service_port}]}
    endpoints = {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "app", "labels": {"kubernetes.io/service-name": "app"}},
        "addressType": "IPv4",
        "ports": [{"name": "http", "port": app_port}],
        "endpoints": [{"addresses": ["127.0.0.1"]}],
    }
    return [{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "app"}, "spec": spec}, endpoints]


def is_answered(connection: http.client.HTTPConnection, path: str) -> bool:
    connection.request("GET", path, headers={"Host": harness.host("app")})
    response = connection.getresponse()
    response.read()
    return response.status == http.HTTPStatus.OK


def is_served(tidegate: harness.Tidegate, path: str) -> bool:
    with closing(http.client.HTTPConnection("127.0.0.1", tidegate.port, timeout=60)) as connection:
        return is_answered(connection, path)


@contextmanager
def serving(*arguments: str, program: Sequence[str] = ()) -> Iterator[tuple[harness.Tidegate, int]]:
    """Runs Tidegate with the Kubernetes Service `app`. Yields it, and the port of the app behind that Service."""
    with (
        harness.scratch_folder() as folder,
        standalone.app(folder) as port,
        harness.tidegate(folder, program, arguments) as tidegate,
    ):
        tidegate.write("backend", backend(port))
        yield tidegate, port


def regex_paths() -> Figure:
    with serving(f"--threads={THREADS}") as (tidegate, _):
        before = memory.resident_kib(tidegate.pid)
        paths = [rf"/svc{n:03}/(\w+)/([\w-]{{1,36}})" for n in range(COUNT)]
        tidegate.write("patterns", [ingress("patterns", paths, {"rewrite-target": "/$1"})])
        harness.wait_for("the paths", lambda: is_served(tidegate, "/svc000/a/b"))
        # Connections that stay open are spread over the workers, so every worker runs every regex.
        clients = [http.client.HTTPConnection("127.0.0.1", tidegate.port, timeout=60) for _ in range(THREADS)]
        for n in range(COUNT):
            if not all(is_answered(client, f"/svc{n:03}/a/b") for client in clients):
                raise RuntimeError(f"path {n} is not served")
        grown = (memory.resident_kib(tidegate.pid) - before) / 1024
    return Figure(f"Memory for {COUNT:,} regex paths with rewrites", "MiB", [grown], 100)


def crowded_host() -> list[Figure]:
    command = ["sh", "app.sh", "0"]
    cpu, quiet, busy = [], [], []
    with serving() as (tidegate, port):
        sleepers = [f"{kind}-{n}" for kind in ("quiet", "busy") for n in range(ROUNDS)]
        tidegate.serve([harness.service(name, command, tidegate.folder, {"initial-scale": 0}) for name in sleepers])
        tidegate.write("crowd", [ingress(f"i{n}", [f"/s{n}/"], {"proxy-body-size": "8m"}) for n in range(COUNT)])
        for n in range(ROUNDS):
            time.sleep(1)
            quiet.append(wake.wake_milliseconds(tidegate, f"quiet-{n}"))
            time.sleep(1)
            before = harness.cpu_seconds(tidegate.pid)
            tidegate.write(f"new-{n}", [ingress(f"new-{n}", [f"/new{n}/"], {})])
            time.sleep(1)
            cpu.append((harness.cpu_seconds(tidegate.pid) - before) * 1000)
            if not is_served(tidegate, f"/new{n}/"):
                raise RuntimeError("the new Ingress is not served")
            # Every Ingress leads to this Service, and so is compiled again.
            tidegate.write("backend", backend(port, 81 + n))
            busy.append(wake.wake_milliseconds(tidegate, f"busy-{n}"))
    return [
        Figure(f"CPU to add an Ingress beside {COUNT:,} on its host", "ms", cpu),
        Figure("A wake beside them", "ms", quiet),
        Figure("A wake while all of them are compiled again", "ms", busy),
    ]


def measure(_: Options) -> list[Figure]:
    return [regex_paths(), *crowded_host()]
