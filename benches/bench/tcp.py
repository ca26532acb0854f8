"""A TCPRoute beside HAProxy in TCP mode: CPU for bulk and for small messages, and memory for an idle connection.

Both forward to the same nginx, and h2load's HTTP is only their payload: 1 MiB responses for bulk, and a bare GET with
its response for a small message in each direction. Rounds are interleaved as in the comparison of HTTP. Each idle
connection has carried one such GET; the kernel's socket buffers are not counted.
"""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import compare, harness, memory
from .figure import Figure
from .load import RequestsFailed, Target
from .options import Options
from .proxies import Proxy

TITLES = {"download": "TCP, bulk", "get": "TCP, small messages"}
# The app closes idle connections when it nears its limit of 4,096.
IDLE_CONNECTIONS = 3000
HAPROXY_CONFIG = """
global
  nbthread 1
  maxconn 4000
defaults
  mode tcp
  timeout connect 5s
  timeout client 300s
  timeout server 300s
listen app
  bind 127.0.0.1:{port}
  server app {app}
"""


def gateway_object(kind: str, spec: harness.Document) -> harness.Document:
    return {"apiVersion": "gateway.networking.k8s.io/v1", "kind": kind, "metadata": {"name": "tcp"}, "spec": spec}


@contextmanager
def tcp_route(folder: Path) -> Iterator[tuple[harness.Tidegate, int, str]]:
    """Yields Tidegate, the port of its listener, and the app's address."""
    with harness.tidegate(folder, [*harness.on_proxy_core(), harness.binary()]) as tidegate:
        command = [*harness.on_load_core(), "sh", "app.sh", "0"]
        tidegate.serve([harness.service("app", command, folder, {"min-scale": 1, "max-scale": 1})])
        port = harness.free_port()
        listeners = [{"name": "tcp", "port": port, "protocol": "TCP"}]
        rules = [{"backendRefs": [{"name": "app", "port": 80}]}]
        gateway = gateway_object("Gateway", {"gatewayClassName": "tidegate", "listeners": listeners})
        tidegate.write("tcp", [gateway, gateway_object("TCPRoute", {"parentRefs": [{"name": "tcp"}], "rules": rules})])
        app_port = harness.wait_for("the route", lambda: harness.get(port, "/connection")).split()[0]
        yield tidegate, port, f"127.0.0.1:{app_port}"


def cpu(options: Options) -> Iterator[Figure]:
    with harness.scratch_folder() as folder, tcp_route(folder) as (tidegate, port, app):
        peer_port = harness.free_port()
        (folder / "haproxy.cfg").write_text(HAPROXY_CONFIG.format(port=peer_port, app=app))
        command = [*harness.on_proxy_core(), "haproxy", "-db", "-f", "haproxy.cfg"]
        with harness.running(command, folder, "haproxy.log") as pid:
            harness.wait_for("HAProxy to start", lambda: harness.get(peer_port))
            ours = Proxy("Tidegate", tidegate.pid, {"http": Target(port)})
            theirs = Proxy("HAProxy", pid, {"http": Target(peer_port)})
            for name, title in TITLES.items():
                row = compare.cpu(name, [ours, theirs], options)
                if row.absent:
                    raise RequestsFailed(f"{title} failed")
                row.title = title
                yield from (Figure(f"{title}: {proxy}", row.unit, samples) for proxy, samples in row.samples.items())
                yield row.ratio(ours.title, theirs.title, 1.1)


def idle_connection() -> Figure:
    with harness.scratch_folder() as folder, tcp_route(folder) as (tidegate, port, _), ExitStack() as clients:
        before = memory.resident_kib(tidegate.pid)
        for _ in range(IDLE_CONNECTIONS):
            client = clients.enter_context(socket.create_connection(("127.0.0.1", port), timeout=60))
            client.sendall(b"GET / HTTP/1.1\r\nHost: app\r\n\r\n")
            memory.read_response(client)
        added = memory.resident_kib(tidegate.pid) - before
        if (still_open := tidegate.metric("tidegate_open_tcp_connections")) < IDLE_CONNECTIONS:
            raise RuntimeError(f"only {still_open:.0f} connections are still open")
    return Figure(f"Memory per idle TCP connection, at {IDLE_CONNECTIONS:,}", "KiB", [added / IDLE_CONNECTIONS], 10)


def measure(options: Options) -> Iterator[Figure]:
    if "haproxy" not in options.peers:
        raise RuntimeError("this benchmark needs haproxy on PATH")
    yield from cpu(options)
    yield idle_connection()
