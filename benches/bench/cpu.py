"""CPU per bare GET, beside nginx. Both split 90/10 between the same two apps."""

import os
import re
import subprocess
from pathlib import Path

from . import rig
from .figure import Figure

ROUNDS = 20
CONNECTIONS = 64

NGINX = """
daemon off; master_process off; pid proxy.pid; events {{ worker_connections 4096; }}
http {{
  access_log off; keepalive_requests 100000000;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  upstream app {{ server {main} weight=9; server {canary}; keepalive 128; keepalive_requests 100000000; }}
  server {{
    listen 127.0.0.1:{port};
    location / {{
      proxy_pass http://app; proxy_http_version 1.1;
      proxy_set_header Connection ""; proxy_set_header Host $http_host;
    }}
  }}
}}
"""


def cpu_microseconds(pid: int) -> float:
    """From the scheduler's counters, over all threads."""
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1000


def microseconds_per_request(pid: int, port: int, load_core: int) -> float:
    wrk = ["taskset", "-c", str(load_core), "wrk", "-t1", f"-c{CONNECTIONS}", "-d1s"]
    wrk += ["-H", f"Host: {rig.host('app')}", f"http://127.0.0.1:{port}/"]
    before = cpu_microseconds(pid)
    report = subprocess.run(wrk, capture_output=True, text=True, check=True).stdout
    spent = cpu_microseconds(pid) - before
    requests = re.search(r"(\d+) requests in", report)
    if not requests or "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(f"requests failed:\n{report}")
    return spent / int(requests[1])


def serve_split(tidegate: rig.Tidegate, core: int) -> dict[str, str]:
    """Returns the address of each Revision's instance."""
    command = ["taskset", "-c", str(core), "sh", "app.sh", "0"]
    app = rig.service("app", command, tidegate.folder, {"min-scale": 1, "max-scale": 1})
    app["spec"]["template"]["metadata"]["name"] = "app-main"
    tidegate.serve([app])
    app["spec"]["template"]["metadata"]["name"] = "app-canary"
    app["spec"]["traffic"] = [
        {"revisionName": "app-main", "percent": 90},
        {"revisionName": "app-canary", "percent": 10},
    ]
    tidegate.serve([app])
    return dict(re.findall(r"app-(main|canary)-\w+ is ready on (\S+)", tidegate.log()))


def measure() -> list[Figure]:
    cores = sorted(os.sched_getaffinity(0))
    proxy_core, load_core = cores[0], cores[-1]
    if proxy_core == load_core:
        raise SystemExit("this benchmark needs two cores: one for the proxy, and one for wrk and the apps")

    with rig.scratch_folder() as folder, rig.tidegate(folder, proxy_core) as tidegate:
        port = rig.free_port()
        (folder / "proxy.conf").write_text(NGINX.format(port=port, **serve_split(tidegate, load_core)))
        nginx = ["taskset", "-c", str(proxy_core), "nginx", "-p", str(folder), "-e", "stderr", "-c", "proxy.conf"]
        with rig.running(nginx, folder, "proxy.log") as pid:
            rig.wait_for("nginx to start", lambda: rig.get(port))
            ours: list[float] = []
            theirs: list[float] = []
            order = [(ours, tidegate.pid, tidegate.port), (theirs, pid, port)]
            for _ in range(ROUNDS + 1):
                order.reverse()
                for samples, proxy, proxy_port in order:
                    samples.append(microseconds_per_request(proxy, proxy_port, load_core))

    # The first round only warms up.
    del ours[0], theirs[0]
    return [
        Figure("CPU per GET, nginx", "us", theirs),
        Figure("CPU per GET, Tidegate", "us", ours),
        Figure("Tidegate over nginx, round by round", "x", [a / b for a, b in zip(ours, theirs, strict=True)], 2),
    ]
