"""The built-in cluster's processes, which are this machine's."""

import http.client
import os
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .rig import Address, Caller, Json

GATEWAY_ADMIN, SCALER_ADMIN = 9090, 9091


def containers(pod: Json) -> list[Json]:
    status = pod["status"]
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def pids(pods: list[Json], container: str | None = None) -> list[int]:
    """The processes of these pods, or of one container in each, known by the container's id in their cgroups."""
    chosen = [it for pod in pods for it in containers(pod) if container in (None, it["name"])]
    ids = [it["containerID"].partition("://")[2] for it in chosen]
    found = []
    for cgroups in Path("/proc").glob("[0-9]*/cgroup"):
        with suppress(OSError):
            text = cgroups.read_text()
            if any(it in text for it in ids):
                found.append(int(cgroups.parent.name))
    if not found or len(found) < len(ids):
        raise RuntimeError(f"cannot find the processes of {[pod['metadata']['name'] for pod in pods]}")
    return found


def memory_mib(processes: list[int]) -> float:
    """Proportional set size: a page that several processes map is divided among them."""
    pages = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in processes)
    return sum(int(re.findall(r"^Pss:\s+(\d+)", page, re.MULTILINE)[0]) for page in pages) / 1024


def descriptors(processes: list[int]) -> int:
    return sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in processes)


def ask(address: Address, path: str, host: str = "admin") -> tuple[int, bytes]:
    """On a connection of its own. The status is 0 if there is no answer within the probes' 5 s."""
    caller = Caller(address, host)
    caller.connection.timeout = 5
    try:
        return caller.send(path)
    except (OSError, http.client.HTTPException):
        return 0, b""
    finally:
        caller.connection.close()


def api_server() -> int:
    """Told from any other on this machine by the folder that it runs in."""
    state = Path(os.environ["KUBECONFIG"]).resolve().parent
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "comm").read_text() == "kube-apiserver\n" and (process / "cwd").readlink() == state:
                return int(process.name)
    raise RuntimeError(f"no API server runs in {state}")


@contextmanager
def frozen(pid: int) -> Iterator[None]:
    try:
        os.kill(pid, signal.SIGSTOP)
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
