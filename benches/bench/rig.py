"""The processes under test, all on loopback, and the means to watch them."""

import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Document = dict[str, Any]

# nginx as an app: it serves 13 bytes on $PORT, after sleeping for $1 seconds.
APP_SCRIPT = r"""
sleep "$1"
cat > "app-$PORT.conf" <<END
daemon off; master_process off; pid app-$PORT.pid; events { worker_connections 4096; }
http {
  access_log off; keepalive_requests 100000000;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  server { listen 127.0.0.1:$PORT; location / { default_type text/plain; return 200 "hello, world\n"; } }
}
END
exec nginx -p "$PWD" -e stderr -c "app-$PORT.conf"
"""


def wait_for(what: str, ask: Callable[[], T | None], every: float = 0.02) -> T:
    deadline = time.monotonic() + 60
    while not (answer := ask()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out waiting for {what}")
        time.sleep(every)
    return answer


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def host(name: str) -> str:
    return f"{name}.default.localhost"


def get(port: int, path: str = "/", name: str = "app") -> str | None:
    """The body of a 200, or None if the port is closed. Any other answer is an error."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("GET", path, headers={"Host": host(name)})
        response = connection.getresponse()
        if response.status != http.HTTPStatus.OK:
            raise RuntimeError(f"{host(name)}{path} answered {response.status}")
        return response.read().decode()
    except ConnectionRefusedError:
        return None
    finally:
        connection.close()


def service(name: str, command: list[str], folder: Path, scaling: dict[str, int]) -> Document:
    annotations = {f"autoscaling.knative.dev/{key}": str(value) for key, value in scaling.items()}
    container = {"image": "dev.local/bench:1", "command": command, "workingDir": str(folder)}
    return {
        "apiVersion": "serving.knative.dev/v1",
        "kind": "Service",
        "metadata": {"name": name},
        "spec": {"template": {"metadata": {"annotations": annotations}, "spec": {"containers": [container]}}},
    }


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tidegate-bench-") as name:
        folder = Path(name)
        (folder / "app.sh").write_text(APP_SCRIPT)
        yield folder


@contextmanager
def running(command: list[str], folder: Path, log: str, env: dict[str, str] | None = None) -> Iterator[int]:
    """Yields the process's id. If the block fails, the process's log is printed."""
    with (folder / log).open("w") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, env=os.environ | (env or {}))
    try:
        yield process.pid
    except Exception:
        print((folder / log).read_text()[-4000:])
        raise
    finally:
        process.terminate()
        process.wait()


@dataclass(frozen=True)
class Tidegate:
    pid: int
    folder: Path
    port: int
    admin_port: int

    def serve(self, services: list[Document]) -> None:
        """Replaces the Services, and waits until all of them are ready."""
        before = self.log().count(" is ready at ")
        (self.folder / "next.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": services}))
        (self.folder / "next.json").rename(self.folder / "apps" / "services.json")
        wait_for("the Services", lambda: self.log().count(" is ready at ") >= before + len(services))

    def log(self) -> str:
        return (self.folder / "tidegate.log").read_text()

    def metric(self, name: str) -> float:
        page = get(self.admin_port, "/metrics") or ""
        return sum(float(value) for value in re.findall(rf"^{name}(?:{{.*}})? (\S+)$", page, re.MULTILINE))


@contextmanager
def tidegate(folder: Path, core: int | None = None) -> Iterator[Tidegate]:
    """`tidegate run` with its default settings and no Services yet. On one core it has one worker."""
    (folder / "apps").mkdir()
    (folder / "apps" / "services.json").write_text('{"apiVersion": "v1", "kind": "List", "items": []}')
    port, admin_port = free_port(), free_port()
    command = [] if core is None else ["taskset", "-c", str(core)]
    command += [str(Path(os.environ["TIDEGATE"]).resolve()), "run", "apps"]
    command += ["--listen", f"127.0.0.1:{port}", "--admin-listen", f"127.0.0.1:{admin_port}"]
    with running(command, folder, "tidegate.log") as pid:
        wait_for("Tidegate to start", lambda: get(admin_port, "/healthz"))
        yield Tidegate(pid, folder, port, admin_port)
