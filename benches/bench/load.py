"""The kinds of request, and h2load to send them. Any answer but a whole 2xx is an error."""

import math
import re
import statistics
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from . import rig

BROWSER_HEADERS = (
    "user-agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    "accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "accept-encoding: gzip, deflate, br, zstd",
    "accept-language: en-GB,en;q=0.9,de;q=0.8",
    "cookie: session=5f2b8c1e9a7d4e3f8b6a0c2d4e6f8a1b; theme=dark; consent=necessary",
    "referer: https://www.example.com/products?page=2",
    'sec-ch-ua: "Chromium";v="140", "Not=A?Brand";v="24"',
    "sec-fetch-dest: document",
    "sec-fetch-mode: navigate",
    "sec-fetch-site: same-origin",
    "upgrade-insecure-requests: 1",
)


class RequestsFailed(Exception):
    pass


@dataclass(frozen=True)
class Work:
    title: str
    # "http" is HTTP/1.1, "tls" is HTTP/2 over TLS, and "grpc" is cleartext HTTP/2 on both sides.
    listener: str = "http"
    path: str = "/"
    headers: tuple[str, ...] = ()
    body: bytes = b""
    reply_bytes: int = len(rig.GREETING) + 1
    connections: int = 64
    streams: int = 1


WORKS = {
    "get": Work("Bare GET"),
    "browser": Work("Browser headers", headers=BROWSER_HEADERS),
    "tls": Work("TLS with HTTP/2", "tls", connections=8, streams=8),
    "grpc": Work(
        "gRPC",
        "grpc",
        "/bench.Greeter/Greet.grpc",
        ("content-type: application/grpc", "te: trailers"),
        rig.GRPC_MESSAGE,
        reply_bytes=len(rig.GRPC_MESSAGE),
        connections=8,
        streams=8,
    ),
    "post": Work("1 KiB POST", path="/upload", body=bytes(1024)),
    "download": Work("1 MiB download", path="/large", reply_bytes=rig.MIB, connections=4),
    "upload": Work("1 MiB upload", path="/upload", body=bytes(rig.MIB), connections=4),
    "connect": Work("New connections", headers=("connection: close",)),
}


@dataclass(frozen=True)
class Door:
    """Where requests go."""

    port: int
    host: str = rig.host("app")
    ip: str = "127.0.0.1"


def send(work: Work, door: Door, requests: int, *pace: str) -> float:
    """Returns how many were answered a second."""
    command = [*rig.on_load_core(), "h2load", f"-c{work.connections}", f"-m{work.streams}", f"-n{requests}", *pace]
    command += [f"--connect-to={door.ip}:{door.port}", "--connection-inactivity-timeout=30"]
    command += [f"--header={header}" for header in work.headers]
    command += {"http": ["--h1"], "tls": ["--tls13-ciphers=TLS_AES_128_GCM_SHA256"], "grpc": []}[work.listener]
    command.append(f"{'https' if work.listener == 'tls' else 'http'}://{door.host}{work.path}")
    with tempfile.NamedTemporaryFile() as body:
        if work.body:
            body.write(work.body)
            body.flush()
            command.append(f"--data={body.name}")
        result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=180)

    report = result.stdout
    answered = f" {requests} succeeded, 0 failed," in report and f" {requests} 2xx," in report
    received = re.search(r"\((\d+)\) data", report)
    # A failed gRPC call has the status 200, and is known by its missing message.
    whole = received and int(received[1]) == requests * work.reply_bytes
    as_asked = work.listener != "tls" or "Application protocol: h2" in report
    if not (answered and whole and as_asked) or result.returncode or result.stderr:
        summary = re.findall(r"^(?:Application protocol|requests|status codes|traffic):.*", report, re.MULTILINE)
        raise RequestsFailed("\n".join([f"{work.title} to port {door.port}:", *summary, result.stderr[:500]]))
    return float(re.findall(r"([\d.]+) req/s", report)[0])


@dataclass(frozen=True)
class Round:
    cpu_microseconds: float
    per_second: float


class Runner:
    """Loads one proxy as fast as it answers, and takes the CPU time of its processes.

    A round is a number of requests, worked out from the last round's rate. Stopping by the clock would abandon
    requests, and with them the proxy's connections to the apps.
    """

    def __init__(self, work: Work, door: Door, pids: list[int]) -> None:
        self.work, self.door, self.pids = work, door, pids
        self.per_second: float | None = None

    def run(self, seconds: float) -> Round:
        """The first call warms up before it measures."""
        if self.per_second is None:
            self.per_second = 0.0
            self.run(0)
            self.run(seconds / 2)
        requests = max(round(self.per_second * seconds), 4 * self.work.connections * self.work.streams)
        before = sum(map(rig.cpu_seconds, self.pids))
        self.per_second = send(self.work, self.door, requests)
        return Round((sum(map(rig.cpu_seconds, self.pids)) - before) * 1e6 / requests, self.per_second)


def p99_at_rate(door: Door, rate: float, seconds: float) -> float | None:
    """In milliseconds, or None if the proxy falls behind the rate.

    Each connection sends a bare GET every 20 ms by the clock, pipelined if the last is unanswered, so that a stall
    cannot hold back the requests that would show it. The connections start 1 ms apart in twenty groups.
    """
    each, groups, lead_in = 50, 20, 0.25
    group = max(1, round(rate / each / groups))
    requests = math.ceil((lead_in + seconds) * each)
    work = replace(WORKS["get"], connections=group * groups, streams=requests)
    with tempfile.NamedTemporaryFile() as log:
        pace = [f"--rps={each}", f"--rate={group}", "--rate-period=1ms"]
        send(work, door, requests * work.connections, *pace, f"--log-file={log.name}")
        rows = [[int(it) / 1e6 for it in line.split()[:3:2]] for line in Path(log.name).read_text().splitlines()]
    first, last = min(start for start, _ in rows), max(start + taken for start, taken in rows)
    if last - first > 1.2 * (lead_in + seconds):
        return None
    return statistics.quantiles([taken for start, taken in rows if start >= first + lead_in], n=100)[-1] * 1000
