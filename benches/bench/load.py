"""The workloads, and h2load to send them. Any response but a complete 2xx is an error."""

import math
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from . import handshakes, harness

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


# What browsers prefer, whatever the machine's OpenSSL does.
TLS_OPTIONS = ["--tls13-ciphers=TLS_AES_128_GCM_SHA256", "--groups=X25519"]


class RequestsFailed(Exception):
    pass


@dataclass(frozen=True)
class Workload:
    title: str
    # "http" is HTTP/1.1, "tls" is HTTP/2 over TLS, and "grpc" is cleartext HTTP/2 on both sides.
    listener: str = "http"
    path: str = "/"
    headers: tuple[str, ...] = ()
    body: bytes = b""
    reply_bytes: int = len(harness.GREETING) + 1
    connections: int = 64
    streams: int = 1
    # "full" or "resumed" makes a TLS connection for each request, which is then HTTP/1.1.
    handshake: str | None = None


WORKLOADS = {
    "get": Workload("Bare GET"),
    "browser": Workload("Browser headers", headers=BROWSER_HEADERS),
    "tls": Workload("TLS with HTTP/2", "tls", connections=8, streams=8),
    "grpc": Workload(
        "gRPC",
        "grpc",
        "/bench.Greeter/Greet.grpc",
        ("content-type: application/grpc", "te: trailers"),
        harness.GRPC_MESSAGE,
        reply_bytes=len(harness.GRPC_MESSAGE),
        connections=8,
        streams=8,
    ),
    "post": Workload("1 KiB POST", path="/upload", body=bytes(1024)),
    "download": Workload("1 MiB download", path="/large", reply_bytes=harness.MIB, connections=4),
    "upload": Workload("1 MiB upload", path="/upload", body=bytes(harness.MIB), connections=4),
    "connect": Workload("New connections", headers=("connection: close",)),
    "handshake": Workload("New TLS connections", "tls", connections=1, handshake="full"),
    "resume": Workload("Resumed TLS connections", "tls", connections=1, handshake="resumed"),
    "production": Workload("A production route", "tls", headers=BROWSER_HEADERS, connections=8, streams=8),
}


@dataclass(frozen=True)
class Target:
    """Where requests go."""

    port: int
    host: str = harness.host("app")
    ip: str = "127.0.0.1"


def send(workload: Workload, target: Target, requests: int, *pacing: str) -> float:
    """Sends this many requests, and returns the requests per second."""
    if workload.handshake:
        return send_with_handshakes(workload.handshake, target, requests)
    command = [
        *harness.on_load_core(),
        "h2load",
        f"-c{workload.connections}",
        f"-m{workload.streams}",
        f"-n{requests}",
        *pacing,
    ]
    command += [f"--connect-to={target.ip}:{target.port}", "--connection-inactivity-timeout=30"]
    command += [f"--header={header}" for header in workload.headers]
    command += {"http": ["--h1"], "tls": TLS_OPTIONS, "grpc": []}[workload.listener]
    command.append(f"{'https' if workload.listener == 'tls' else 'http'}://{target.host}{workload.path}")
    with tempfile.NamedTemporaryFile() as body:
        if workload.body:
            body.write(workload.body)
            body.flush()
            command.append(f"--data={body.name}")
        result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=180)

    report = result.stdout
    all_succeeded = f" {requests} succeeded, 0 failed," in report and f" {requests} 2xx," in report
    received = re.search(r"\((\d+)\) data", report)
    # A failed gRPC call has the status 200, so it shows only in the missing bytes of its message.
    is_complete = received and int(received[1]) == requests * workload.reply_bytes
    has_right_protocol = workload.listener != "tls" or "Application protocol: h2" in report
    if not (all_succeeded and is_complete and has_right_protocol) or result.returncode or result.stderr:
        summary = re.findall(r"^(?:Application protocol|requests|status codes|traffic):.*", report, re.MULTILINE)
        raise RequestsFailed("\n".join([f"{workload.title} to port {target.port}:", *summary, result.stderr[:500]]))
    return float(re.findall(r"([\d.]+) req/s", report)[0])


def send_with_handshakes(kind: str, target: Target, requests: int) -> float:
    client = [*harness.on_load_core(), sys.executable, handshakes.__file__]
    arguments = [target.ip, str(target.port), target.host, str(requests), kind]
    result = subprocess.run([*client, *arguments], capture_output=True, text=True, check=False, timeout=180)
    if result.returncode:
        raise RequestsFailed(f"{kind} handshakes with port {target.port}: {result.stderr[-500:]}")
    return float(result.stdout)


@dataclass(frozen=True)
class Round:
    cpu_microseconds: float
    per_second: float


class Runner:
    """Loads one proxy as fast as it answers, and takes the CPU time of its processes.

    A round is a number of requests, estimated from the previous round's rate. Stopping after a fixed time would
    cancel the requests in flight, and the proxy would then close its connections to the apps.
    """

    def __init__(self, workload: Workload, target: Target, pids: list[int]) -> None:
        self.workload, self.target, self.pids = workload, target, pids
        self.per_second: float | None = None

    def run(self, seconds: float) -> Round:
        """The first call warms up before it measures."""
        if self.per_second is None:
            self.per_second = 0.0
            self.run(0)
            self.run(seconds / 2)
        fewest = 4 * self.workload.connections * self.workload.streams
        requests = max(round(self.per_second * seconds), fewest)
        # A proxy may have closed its idle connections to the apps during the others' turns. Steady load never does.
        send(self.workload, self.target, fewest)
        before = sum(map(harness.cpu_seconds, self.pids))
        self.per_second = send(self.workload, self.target, requests)
        return Round((sum(map(harness.cpu_seconds, self.pids)) - before) * 1e6 / requests, self.per_second)


def take_turns(runners: Sequence[Runner], rounds: int, seconds: float) -> list[list[float]]:
    """Returns each runner's CPU microseconds per request, round by round. The order is reversed after each round."""
    samples: list[list[float]] = [[] for _ in runners]
    order = list(zip(samples, runners, strict=True))
    for _ in range(rounds):
        order.reverse()
        for own, runner in order:
            own.append(runner.run(seconds).cpu_microseconds)
    return samples


def p99_at_rate(target: Target, rate: float, seconds: float) -> float | None:
    """In milliseconds, or None if the proxy falls behind the rate.

    Each connection sends a bare GET every 20 ms, pipelined if the last is unanswered. This avoids coordinated
    omission, where a stall holds back the very requests that would show it.
    The connections start in twenty groups, 1 ms apart.
    """
    rate_per_connection = 50
    groups = 20
    warm_up_seconds = 0.25
    group_size = max(1, round(rate / rate_per_connection / groups))
    requests = math.ceil((warm_up_seconds + seconds) * rate_per_connection)
    workload = replace(WORKLOADS["get"], connections=group_size * groups, streams=requests)
    with tempfile.NamedTemporaryFile() as log:
        pacing = [f"--rps={rate_per_connection}", f"--rate={group_size}", "--rate-period=1ms"]
        send(workload, target, requests * workload.connections, *pacing, f"--log-file={log.name}")
        rows = [
            [int(column) / 1e6 for column in line.split()[:3:2]] for line in Path(log.name).read_text().splitlines()
        ]
    first, last = min(start for start, _ in rows), max(start + latency for start, latency in rows)
    if last - first > 1.2 * (warm_up_seconds + seconds):
        return None
    return (
        statistics.quantiles([latency for start, latency in rows if start >= first + warm_up_seconds], n=100)[-1] * 1000
    )
