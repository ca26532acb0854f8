"""Runs `tidegate gateway` by itself, with this module acting as its scaler. `protocol/` defines the messages."""

import json
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from . import harness
from .harness import Document


def route(name: str, share: int = 90, filters: Sequence[Document] = ()) -> Document:
    """The route that the scaler sends for a Service with two Revisions, under the default settings."""
    split = [{"pool": f"{name}-main", "weight": share}, {"pool": f"{name}-canary", "weight": 100 - share}]
    by_listener = {"Public": [harness.host(name)], "Internal": [f"{name}.default", f"{name}.default.svc.cluster.local"]}
    edits = {"remove": [], "set": [["Knative-Serving-Default-Route", "true"]], "add": []}
    sleep = {"name": name, "no_wake": {"paths": [], "user_agents": []}, "waiting": {"after": {"secs": 2, "nanos": 0}}}
    rules = [{"filters": [*filters, {"RequestHeaders": edits}], "split": split, "sleep": sleep}]
    return {"hosts": [{"listener": key, "names": hosts, "rules": rules} for key, hosts in by_listener.items()]}


def pools(name: str, app_port: int | None = None, protocol: str = "Http1") -> Document:
    five_minutes = {"secs": 300, "nanos": 0}
    endpoint = {"id": "app", "address": f"127.0.0.1:{app_port}", "draining": False, "expired": False}
    return {
        revision: {
            "labels": {"namespace": "default", "service": name, "revision": revision},
            "protocol": protocol,
            "timeouts": {"total": five_minutes},
            "hold": {"max_held": 10_000, "timeout": five_minutes},
            "state": "Serving",
            "endpoints": [endpoint] if app_port else [],
            "starting": 0,
            "contended": False,
        }
        for revision in (f"{name}-main", f"{name}-canary")
    }


@dataclass
class Gateway:
    pid: int
    port: int
    tls_port: int
    admin_port: int
    control: socket.socket
    sent: int = 0
    applied: int = 0

    def update(self, routes: Document, pools: Document, settings: Document | None = None) -> None:
        self.sent += 1
        message = {"version": self.sent, "complete": self.sent == 1, "routes": routes, "pools": pools}
        self.control.sendall(json.dumps(message | {"settings": settings}).encode() + b"\n")

    def read_reports(self) -> None:
        with suppress(OSError), self.control.makefile() as lines:
            for line in lines:
                self.applied = json.loads(line)["applied"]

    def wait_applied(self) -> None:
        harness.wait_for("the gateway to apply its updates", lambda: self.applied == self.sent)


@contextmanager
def app(folder: Path, script: str = "app.sh") -> Iterator[int]:
    """Runs an app on the load core, and yields its port."""
    port = harness.free_port()

    def is_listening() -> bool:
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with harness.running([*harness.on_load_core(), "sh", script, "0"], folder, f"{script}.log", {"PORT": str(port)}):
        harness.wait_for("the app", is_listening)
        yield port


@contextmanager
def gateway(folder: Path, app_port: int, wrapper: Sequence[str] = ()) -> Iterator[Gateway]:
    """Runs a gateway with one route, `app`. `wrapper` is a command to run it under, such as valgrind."""
    ports = {flag: harness.free_port() for flag in ("listen", "tls-listen", "internal-listen", "admin-listen")}
    path = folder / f"{ports['listen']}.sock"
    command = [
        *harness.on_proxy_core(),
        *wrapper,
        harness.binary(),
        "gateway",
        f"--socket={path}",
        "--shutdown-delay=0s",
    ]
    command += [f"--{flag}=127.0.0.1:{port}" for flag, port in ports.items()]
    with (
        socket.create_server(str(path), family=socket.AF_UNIX) as listener,
        harness.running(command, folder, f"gateway-{ports['listen']}.log") as pid,
    ):
        listener.settimeout(60)
        with listener.accept()[0] as control:
            started = Gateway(pid, ports["listen"], ports["tls-listen"], ports["admin-listen"], control)
            threading.Thread(target=started.read_reports, daemon=True).start()
            started.update({"app": route("app")}, pools("app", app_port))
            started.wait_applied()
            yield started
