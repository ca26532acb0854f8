"""The processes under test, all on loopback, and helpers to observe them."""

import http.client
import json
import os
import re
import resource
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Document = dict[str, Any]

MIB = 1 << 20
GREETING = "hello, world"
# A length prefix and one string field.
GRPC_MESSAGE = b"\0\0\0\0\x07\n\x05hello"
# Debian's nginx otherwise wants folders that only root may write.
NGINX_COMMON = """
  access_log off; keepalive_requests 100000000;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
"""

# nginx as an app, on $PORT, after sleeping for $1 seconds. `return` would answer before a request's body has come, so
# /upload has a mirror, which reads the body first.
APP_SCRIPT = rf"""
sleep "$1"
cat > "app-$PORT.conf" <<END
daemon off; master_process off; pid app-$PORT.pid; events {{ worker_connections 4096; }}
http {{
  {NGINX_COMMON}
  default_type text/plain; sendfile on; open_file_cache max=8; client_max_body_size 0; client_body_buffer_size 2m;
  server {{
    listen 127.0.0.1:$PORT backlog=4096;
    location / {{ return 200 "{GREETING}\n"; }}
    location = /connection {{ return 200 "$PORT \$connection"; }}
    location = /large {{ root files; }}
    location = /upload {{ mirror /; empty_gif; error_page 405 = /; }}
  }}
}}
END
exec nginx -p "$PWD" -e stderr -c "app-$PORT.conf"
"""

GRPC_APP_SCRIPT = """
exec nghttpd --no-tls --address 127.0.0.1 --htdocs files --mime-types-file mime.types \\
  --no-content-length --trailer 'grpc-status: 0' "$PORT"
"""

used_ports: set[int] = set()


def wait_for(what: str, poll: Callable[[], T | None], every: float = 0.02, seconds: float = 60) -> T:
    deadline = time.monotonic() + seconds
    while not (result := poll()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out waiting for {what}")
        time.sleep(every)
    return result


def free_port() -> int:
    """Never returns a port twice, because the process that got it first may not have bound it yet."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = int(listener.getsockname()[1])
        if port not in used_ports:
            used_ports.add(port)
            return port


def raise_file_limit() -> None:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def clean_up_on_sigterm() -> None:
    """Makes SIGTERM raise KeyboardInterrupt, so that every context manager ends its processes."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def on_proxy_core() -> list[str]:
    """A command prefix that pins a proxy to its core."""
    return ["taskset", "-c", str(min(os.sched_getaffinity(0)))]


def on_load_core() -> list[str]:
    """A command prefix that pins a client or an app to the core that they share."""
    return ["taskset", "-c", str(max(os.sched_getaffinity(0)))]


def cpu_seconds(pid: int) -> float:
    """From the process's CPU clock, which counts all its threads, the ended ones too."""
    # Python lacks clock_getcpuclockid(3), so this computes the clock id as that function does on Linux.
    return time.clock_gettime(~pid << 3 | 2)


def metric(page: str, name: str) -> float:
    return sum(float(value) for value in re.findall(rf"^{name}(?:{{.*}})? (\S+)$", page, re.MULTILINE))


def binary(variable: str = "TIDEGATE") -> str:
    return str(Path(os.environ[variable]).resolve())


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
        (folder / "grpc-app.sh").write_text(GRPC_APP_SCRIPT)
        (folder / "mime.types").write_text("application/grpc grpc\n")
        (folder / "files" / "bench.Greeter").mkdir(parents=True)
        (folder / "files" / "bench.Greeter" / "Greet.grpc").write_bytes(GRPC_MESSAGE)
        (folder / "files" / "large").write_bytes(bytes(MIB))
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
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            print(f"{log}: still running 30 s after SIGTERM, so it is killed")
            process.kill()
            process.wait()


@dataclass(frozen=True)
class Tidegate:
    pid: int
    folder: Path
    port: int
    admin_port: int

    def serve(self, services: list[Document], changed: int | None = None) -> None:
        """Replaces the Services, and waits until the changed ones, by default all, are ready."""
        before = self.log().count(" is ready at ")
        (self.folder / "next.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": services}))
        (self.folder / "next.json").rename(self.folder / "apps" / "services.json")
        wait_for("the Services", lambda: self.log().count(" is ready at ") >= before + (changed or len(services)))

    def write(self, name: str, items: list[Document]) -> None:
        """Writes the objects to `apps/NAME.json`, and waits until Tidegate has loaded them."""
        before = self.log().count("loaded the files")
        (self.folder / "next.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        (self.folder / "next.json").rename(self.folder / "apps" / f"{name}.json")
        wait_for("the edit", lambda: self.log().count("loaded the files") > before, every=0.001)

    def log(self) -> str:
        return (self.folder / "tidegate.log").read_text()

    def wait_until_idle(self) -> None:
        """Waits for a second in which it uses under 5% of a core."""

        def is_idle() -> bool:
            before = cpu_seconds(self.pid)
            time.sleep(1)
            return cpu_seconds(self.pid) - before < 0.05

        wait_for("Tidegate to be idle", is_idle, seconds=180)

    def metric(self, name: str) -> float:
        return metric(get(self.admin_port, "/metrics") or "", name)

    def serve_split(self, others: Sequence[Document] = (), plugins: Sequence[Document] = ()) -> dict[str, str]:
        """Serves `app`, split 90/10 between two Revisions. Returns each instance's address, by Revision."""
        app = service("app", [*on_load_core(), "sh", "app.sh", "0"], self.folder, {"min-scale": 1, "max-scale": 1})
        if plugins:
            self.write("plugins", list(plugins))
            names = ",".join(plugin["metadata"]["name"] for plugin in plugins)
            app["metadata"]["annotations"] = {"tidegate.dev/plugins": names}
        app["spec"]["template"]["metadata"]["name"] = "app-main"
        self.serve([app, *others])
        app["spec"]["template"]["metadata"]["name"] = "app-canary"
        app["spec"]["traffic"] = [
            {"revisionName": "app-main", "percent": 90},
            {"revisionName": "app-canary", "percent": 10},
        ]
        self.serve([app, *others], changed=1)
        return dict(re.findall(r"(\w+-\w+)-\w+ is ready on (\S+)", self.log()))


@contextmanager
def tidegate(folder: Path, program: Sequence[str] = (), arguments: Sequence[str] = ()) -> Iterator[Tidegate]:
    """`tidegate run` with no Services yet. `program` is what comes before `run`. On one core it has one worker."""
    (folder / "apps").mkdir()
    (folder / "apps" / "services.json").write_text('{"apiVersion": "v1", "kind": "List", "items": []}')
    port, admin_port = free_port(), free_port()
    command = [*(program or [binary()]), "run", "apps", *arguments]
    command += ["--listen", f"127.0.0.1:{port}", "--admin-listen", f"127.0.0.1:{admin_port}"]
    with running(command, folder, "tidegate.log") as pid:
        wait_for("Tidegate to start", lambda: get(admin_port, "/healthz"))
        yield Tidegate(pid, folder, port, admin_port)
