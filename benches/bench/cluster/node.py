"""Access to the built-in cluster's processes, which run on this machine."""

import http.client
import os
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .harness import Address, Client, Json

GATEWAY_ADMIN_PORT, SCALER_ADMIN_PORT = 9090, 9091


def containers(pod: Json) -> list[Json]:
    status = pod["status"]
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def pids(pods: list[Json], container: str | None = None) -> list[int]:
    """The processes of these pods, or of one container in each, known by the container's id in their cgroups."""
    chosen = [status for pod in pods for status in containers(pod) if container in (None, status["name"])]
    ids = [status["containerID"].partition("://")[2] for status in chosen]
    found = []
    for cgroups in Path("/proc").glob("[0-9]*/cgroup"):
        with suppress(OSError):
            text = cgroups.read_text()
            if any(container_id in text for container_id in ids):
                found.append(int(cgroups.parent.name))
    if not found or len(found) < len(ids):
        raise RuntimeError(f"cannot find the processes of {[pod['metadata']['name'] for pod in pods]}")
    return found


def memory_mib(processes: list[int]) -> float:
    """Proportional set size: a page that several processes map is divided among them."""
    pages = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in processes)
    return sum(int(re.findall(r"^Pss:\s+(\d+)", page, re.MULTILINE)[0]) for page in pages) / 1024


def cgroup_usage(pod: Json) -> int:
    """The bytes that a pod has in memory, page cache and swap cache included, under either version of cgroups."""
    lines = Path(f"/proc/{pids([pod])[0]}/cgroup").read_text().splitlines()
    paths = dict(line.split(":", 2)[1:] for line in lines)
    if "memory" in paths:
        return int(Path(f"/sys/fs/cgroup/memory{paths['memory']}/../memory.usage_in_bytes").read_text())
    return int(Path(f"/sys/fs/cgroup{paths['']}/../memory.current").read_text())


def descriptors(processes: list[int]) -> int:
    return sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in processes)


def probe(address: Address, path: str, host: str = "admin") -> tuple[int, bytes]:
    """A GET on a new connection. The status is 0 if there is no response within 5 s, the probes' timeout."""
    client = Client(address, host)
    client.connection.timeout = 5
    try:
        return client.send(path)
    except (OSError, http.client.HTTPException):
        return 0, b""
    finally:
        client.connection.close()


def api_server() -> int:
    """Its process id. The working directory distinguishes it from any other API server on this machine."""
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
