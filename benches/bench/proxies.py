"""Starts Tidegate's builds and the other proxies, all on one core and in front of the same kind of apps."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from . import rig
from .load import Door
from .peers import PEERS, Wiring

# By the variable that names the binary.
BUILDS = {"TIDEGATE": "Tidegate", "TIDEGATE_PGO": "Tidegate PGO"}


@dataclass(frozen=True)
class Contestant:
    title: str
    pid: int
    # By listener.
    doors: dict[str, Door]


def make_certificate(folder: Path) -> None:
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", "/CN=bench", "-addext", f"subjectAltName=DNS:{rig.host('app')}"]
    subprocess.run([*command, "-keyout", "tls.key", "-out", "tls.crt"], cwd=folder, capture_output=True, check=True)
    (folder / "tls.pem").write_text((folder / "tls.crt").read_text() + (folder / "tls.key").read_text())


@contextmanager
def build(variable: str, keys: Path | None) -> Iterator[tuple[Contestant, dict[str, str]]]:
    """Also yields the addresses of its apps. Without `keys` it has no TLS."""
    with rig.scratch_folder() as folder:
        tls_port, arguments = rig.free_port(), []
        if keys:
            (folder / "settings.yaml").write_text(f"default-certificate: {keys}\n")
            arguments = ["--settings", "settings.yaml", "--tls-listen", f"127.0.0.1:{tls_port}"]
        grpc = rig.service("grpc", [*rig.on_load_core(), "sh", "grpc-app.sh"], folder, {"min-scale": 1, "max-scale": 1})
        grpc["spec"]["template"]["spec"]["containers"][0]["ports"] = [{"name": "h2c", "containerPort": 8080}]
        with rig.tidegate(folder, [*rig.on_proxy_core(), rig.binary(variable)], arguments) as it:
            apps = it.serve_split([grpc])
            doors = {"http": Door(it.port), "tls": Door(tls_port), "grpc": Door(it.port, rig.host("grpc"))}
            yield Contestant(BUILDS[variable], it.pid, doors), apps


@contextmanager
def peer(program: str, folder: Path, apps: dict[str, str]) -> Iterator[Contestant]:
    ports = {listener: rig.free_port() for listener in ("http", "tls", "grpc")}
    wiring = Wiring(folder, ports, apps["app-main"], apps["app-canary"], apps["grpc-00001"], keys=folder)

    def answers() -> str | None:
        # Traefik answers 404 until it has read its routes.
        with suppress(RuntimeError):
            return rig.get(ports["http"])
        return None

    with rig.running([*rig.on_proxy_core(), *PEERS[program].configure(wiring)], folder, f"{program}.log") as pid:
        rig.wait_for(f"{program} to start", answers)
        yield Contestant(PEERS[program].title, pid, {listener: Door(port) for listener, port in ports.items()})


@contextmanager
def started(peers: list[str], tls: bool) -> Iterator[list[Contestant]]:
    with rig.scratch_folder() as folder, ExitStack() as stack:
        make_certificate(folder)
        builds = [stack.enter_context(build(it, folder if tls else None)) for it in BUILDS if os.environ.get(it)]
        apps = builds[0][1]
        yield [it for it, _ in builds] + [stack.enter_context(peer(program, folder, apps)) for program in peers]
