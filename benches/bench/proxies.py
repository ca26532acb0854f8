"""Starts Tidegate's builds and the other proxies, all on one core and in front of the same kind of apps."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from . import harness, production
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


def targets(port: int, tls_port: int) -> dict[str, Target]:
    """Tidegate's, by listener."""
    return {"http": Target(port), "tls": Target(tls_port), "grpc": Target(port, harness.host("grpc"))}


@contextmanager
def build(
    variable: str, keys: Path, is_production: bool = False, wrapper: Sequence[str] = ()
) -> Iterator[tuple[Proxy, dict[str, str]]]:
    """Runs the build that `variable` names, under `wrapper`, and yields it with its apps' addresses."""
    with harness.scratch_folder() as folder:
        settings = f"default-certificate: {keys}\n" + (production.SETTINGS if is_production else "")
        (folder / "settings.yaml").write_text(settings)
        tls_port = harness.free_port()
        arguments = ["--settings", "settings.yaml", "--tls-listen", f"127.0.0.1:{tls_port}"]
        grpc = harness.service(
            "grpc", [*harness.on_load_core(), "sh", "grpc-app.sh"], folder, {"min-scale": 1, "max-scale": 1}
        )
        grpc["spec"]["template"]["spec"]["containers"][0]["ports"] = [{"name": "h2c", "containerPort": 8080}]
        with harness.tidegate(
            folder, [*harness.on_proxy_core(), *wrapper, harness.binary(variable)], arguments
        ) as tidegate:
            apps = tidegate.serve_split([grpc], production.PLUGINS if is_production else [])
            yield Proxy(BUILDS[variable], tidegate.pid, targets(tidegate.port, tls_port)), apps


@contextmanager
def peer(program: str, folder: Path, apps: dict[str, str], is_production: bool) -> Iterator[Proxy]:
    ports = {listener: harness.free_port() for listener in ("http", "tls", "grpc")}
    config = PeerConfig(folder, ports, apps["app-main"], apps["app-canary"], apps["grpc-00001"], folder, is_production)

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
def started(peers: list[str], is_production: bool = False) -> Iterator[list[Proxy]]:
    with harness.scratch_folder() as folder, ExitStack() as stack:
        make_certificate(folder)
        builds = [
            stack.enter_context(build(variable, folder, is_production))
            for variable in BUILDS
            if os.environ.get(variable)
        ]
        apps = builds[0][1]
        yield [proxy for proxy, _ in builds] + [
            stack.enter_context(peer(program, folder, apps, is_production)) for program in peers
        ]
