"""Starts Tidegate's builds and the other proxies, all on one core and in front of the same kind of apps."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from . import harness
from .load import Target
from .peers import PEERS, PeerConfig

# By the variable that names the binary.
BUILDS = {"TIDEGATE": "Tidegate", "TIDEGATE_PGO": "Tidegate PGO"}


@dataclass(frozen=True)
class Proxy:
    title: str
    pid: int
    # By listener.
    targets: dict[str, Target]


def make_certificate(folder: Path) -> None:
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", "/CN=bench", "-addext", f"subjectAltName=DNS:{harness.host('app')}"]
    subprocess.run([*command, "-keyout", "tls.key", "-out", "tls.crt"], cwd=folder, capture_output=True, check=True)
    (folder / "tls.pem").write_text((folder / "tls.crt").read_text() + (folder / "tls.key").read_text())


@contextmanager
def build(variable: str, keys: Path | None) -> Iterator[tuple[Proxy, dict[str, str]]]:
    """Runs the build that `variable` names, and yields it with its apps' addresses. TLS needs `keys`."""
    with harness.scratch_folder() as folder:
        tls_port, arguments = harness.free_port(), []
        if keys:
            (folder / "settings.yaml").write_text(f"default-certificate: {keys}\n")
            arguments = ["--settings", "settings.yaml", "--tls-listen", f"127.0.0.1:{tls_port}"]
        grpc = harness.service(
            "grpc", [*harness.on_load_core(), "sh", "grpc-app.sh"], folder, {"min-scale": 1, "max-scale": 1}
        )
        grpc["spec"]["template"]["spec"]["containers"][0]["ports"] = [{"name": "h2c", "containerPort": 8080}]
        with harness.tidegate(folder, [*harness.on_proxy_core(), harness.binary(variable)], arguments) as tidegate:
            apps = tidegate.serve_split([grpc])
            targets = {
                "http": Target(tidegate.port),
                "tls": Target(tls_port),
                "grpc": Target(tidegate.port, harness.host("grpc")),
            }
            yield Proxy(BUILDS[variable], tidegate.pid, targets), apps


@contextmanager
def peer(program: str, folder: Path, apps: dict[str, str]) -> Iterator[Proxy]:
    ports = {listener: harness.free_port() for listener in ("http", "tls", "grpc")}
    config = PeerConfig(folder, ports, apps["app-main"], apps["app-canary"], apps["grpc-00001"], keys=folder)

    def is_serving() -> str | None:
        # Traefik answers 404 until it has read its routes.
        with suppress(RuntimeError):
            return harness.get(ports["http"])
        return None

    with harness.running(
        [*harness.on_proxy_core(), *PEERS[program].configure(config)], folder, f"{program}.log"
    ) as pid:
        harness.wait_for(f"{program} to start", is_serving)
        yield Proxy(PEERS[program].title, pid, {listener: Target(port) for listener, port in ports.items()})


@contextmanager
def started(peers: list[str], tls: bool) -> Iterator[list[Proxy]]:
    with harness.scratch_folder() as folder, ExitStack() as stack:
        make_certificate(folder)
        builds = [
            stack.enter_context(build(variable, folder if tls else None))
            for variable in BUILDS
            if os.environ.get(variable)
        ]
        apps = builds[0][1]
        yield [proxy for proxy, _ in builds] + [stack.enter_context(peer(program, folder, apps)) for program in peers]
