"""How long a small event of a stream takes from the app to the client. Each event holds the time when it was sent.

An app sends 23 bytes every 100 ms, and curl reads them.
"""

import json
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from . import harness
from .figure import Figure
from .options import Options

EVENTS = 30
CLIENT_PREFACE_BYTES = 24
# HTTP/2 frame types, and frame flags.
DATA, HEADERS, SETTINGS = 0, 1, 4
END_STREAM, ACK, END_HEADERS = 1, 1, 4


def events() -> Iterator[bytes]:
    for _ in range(EVENTS):
        time.sleep(0.1)
        yield b"data: %015d\n\n" % (time.monotonic_ns() // 1000)


def send_sse(app: socket.socket) -> None:
    app.recv(1 << 16)
    app.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
    for event in events():
        app.sendall(event)


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big") + payload


def literal(name: bytes, value: bytes) -> bytes:
    """An HPACK header field, with no indexing and no Huffman coding."""
    return bytes([0, len(name)]) + name + bytes([len(value)]) + value


def send_grpc(app: socket.socket) -> None:
    """Just enough HTTP/2 to answer a connection's first stream."""
    app.sendall(frame(SETTINGS, 0, 0) + frame(SETTINGS, ACK, 0))
    with app.makefile("rb") as frames:
        frames.read(CLIENT_PREFACE_BYTES)
        while (head := frames.read(9))[3] != HEADERS:
            frames.read(int.from_bytes(head[:3], "big"))
    app.sendall(
        frame(HEADERS, END_HEADERS, 1, literal(b":status", b"200") + literal(b"content-type", b"application/grpc"))
    )
    for event in events():
        app.sendall(frame(DATA, 0, 1, len(event).to_bytes(5, "big") + event))
    app.sendall(frame(HEADERS, END_HEADERS | END_STREAM, 1, literal(b"grpc-status", b"0")))
    # Closing with unread bytes would reset the connection before the trailers have passed.
    time.sleep(0.5)


def documents(port: int, protocol: str) -> list[harness.Document]:
    backend = {"service": {"name": "app", "port": {"number": 80}}}
    metadata = {"name": "app", "labels": {"kubernetes.io/service-name": "app"}}
    endpoints = {"addressType": "IPv4", "ports": [{"port": port}], "endpoints": [{"addresses": ["127.0.0.1"]}]}
    kinds: list[tuple[str, str, harness.Document]] = [
        ("v1", "Service", {"spec": {"ports": [{"port": 80, "appProtocol": protocol}]}}),
        ("discovery.k8s.io/v1", "EndpointSlice", endpoints),
        ("networking.k8s.io/v1", "Ingress", {"spec": {"ingressClassName": "tidegate", "defaultBackend": backend}}),
    ]
    return [{"apiVersion": version, "kind": kind, "metadata": metadata, **rest} for version, kind, rest in kinds]


def delays(send: Callable[[socket.socket], None], protocol: str, curl: list[str], compression: bool) -> list[float]:
    def answer() -> None:
        with server.accept()[0] as app:
            app.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            send(app)

    with (
        harness.scratch_folder() as folder,
        socket.create_server(("127.0.0.1", 0)) as server,
        ThreadPoolExecutor() as pool,
    ):
        server.settimeout(30)
        (folder / "settings.json").write_text(json.dumps({"compression": compression}))
        items = documents(server.getsockname()[1], protocol)
        (folder / "stream.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        with harness.tidegate(folder, arguments=["stream.json", "--settings", "settings.json"]) as tidegate:
            harness.wait_for("the route", lambda: tidegate.metric("tidegate_routes"))
            answering = pool.submit(answer)
            command = ["curl", "-fsSN", "--compressed", "--noproxy", "*", *curl, f"http://127.0.0.1:{tidegate.port}"]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
                found = (re.search(rb"data: (\d+)", line) for line in client.stdout or [])
                milliseconds = [time.monotonic_ns() / 1e6 - int(sent[1]) / 1000 for sent in found if sent]
            answering.result()
    if client.returncode or len(milliseconds) != EVENTS:
        raise RuntimeError(f"{len(milliseconds)} of {EVENTS} events came, and curl ended with {client.returncode}")
    return milliseconds


def measure(_: Options) -> Iterator[Figure]:
    grpc = ["--http2-prior-knowledge", "-H", "content-type: application/grpc", "-H", "te: trailers", "-d", ""]
    for name, send, protocol, curl in [("SSE", send_sse, "http", []), ("gRPC", send_grpc, "kubernetes.io/h2c", grpc)]:
        for compression in (False, True):
            slowest = max(delays(send, protocol, curl, compression))
            yield Figure(
                f"Slowest of {EVENTS} {name} events, compression {'on' if compression else 'off'}", "ms", [slowest], 10
            )
