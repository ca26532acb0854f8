"""`tidegate gateway` alone, with this module in the place of its scaler. `protocol/` defines the messages."""

import json
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from . import rig
from .rig import Document


def route(name: str, share: int = 90) -> Document:
    """As the scaler makes it for a Service with two Revisions, under the default settings."""
    split = [{"pool": f"{name}-main", "weight": share}, {"pool": f"{name}-canary", "weight": 100 - share}]
    names = {"Public": [rig.host(name)], "Internal": [f"{name}.default", f"{name}.default.svc.cluster.local"]}
    edits = {"remove": [], "set": [["Knative-Serving-Default-Route", "true"]], "add": []}
    rules = [{"filters": [{"RequestHeaders": edits}], "split": split}]
    return {"hosts": [{"listener": key, "names": it, "rules": rules} for key, it in names.items()]}


def pools(name: str, app_port: int | None = None) -> Document:
    long = {"secs": 300, "nanos": 0}
    endpoint = {"id": "app", "address": f"127.0.0.1:{app_port}", "draining": False, "expired": False}
    return {
        revision: {
            "labels": {"namespace": "default", "service": name, "revision": revision},
            "protocol": "Http1",
            "timeouts": {"total": long},
            "hold": {"max_held": 10_000, "timeout": long},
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
    admin_port: int
    link: socket.socket
    sent: int = 0
    applied: int = 0

    def update(self, routes: Document, pools: Document) -> None:
        self.sent += 1
        message = {"version": self.sent, "complete": self.sent == 1, "routes": routes, "pools": pools}
        self.link.sendall(json.dumps(message).encode() + b"\n")

    def read_reports(self) -> None:
        with suppress(OSError), self.link.makefile() as lines:
            for line in lines:
                self.applied = json.loads(line)["applied"]

    def catch_up(self) -> None:
        rig.wait_for("the gateway to apply its updates", lambda: self.applied == self.sent)


@contextmanager
def app(folder: Path) -> Iterator[int]:
    """Yields its port."""
    port = rig.free_port()
    with rig.running([*rig.on_load_core(), "sh", "app.sh", "0"], folder, "app.log", {"PORT": str(port)}):
        rig.wait_for("the app", lambda: rig.get(port))
        yield port


@contextmanager
def gateway(folder: Path, app_port: int, under: Sequence[str] = ()) -> Iterator[Gateway]:
    """With one route, `app`. `under` is a program to run it in."""
    ports = {flag: rig.free_port() for flag in ("listen", "internal-listen", "admin-listen")}
    path = folder / f"{ports['listen']}.sock"
    command = [*rig.on_proxy_core(), *under, rig.binary(), "gateway", f"--socket={path}", "--shutdown-delay=0s"]
    command += [f"--{flag}=127.0.0.1:{port}" for flag, port in ports.items()]
    with (
        socket.create_server(str(path), family=socket.AF_UNIX) as listener,
        rig.running(command, folder, f"gateway-{ports['listen']}.log") as pid,
    ):
        listener.settimeout(60)
        with listener.accept()[0] as link:
            it = Gateway(pid, ports["listen"], ports["admin-listen"], link)
            threading.Thread(target=it.read_reports, daemon=True).start()
            it.update({"app": route("app")}, pools("app", app_port))
            it.catch_up()
            yield it
