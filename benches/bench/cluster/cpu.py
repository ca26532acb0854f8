"""CPU per request in pods, beside an nginx pod. Both have one worker, and split 90/10 between the same two pods."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import load, peers
from ..figure import Figure, ratios
from ..rig import GREETING, NGINX_COMMON, wait_for
from . import node
from .options import Options
from .rig import TIDEGATE, Json, Namespace, is_ready

IMAGE = "dev.local/nginx:bench"
# The image's program. Its configuration comes from the environment, and is the app's by default.
START = f"""#!/bin/sh
cd /tmp
APP='server {{ listen 8080; location / {{ return 200 "{GREETING}\\n"; }} }}'
cat > nginx.conf <<END
daemon off; master_process off; pid nginx.pid; events {{ worker_connections 4096; }}
http {{ {NGINX_COMMON} ${{CONFIG:-$APP}} }}
END
exec /usr/local/bin/nginx -p /tmp -e stderr -c nginx.conf
"""


def load_image() -> None:
    with tempfile.TemporaryDirectory() as folder:
        start = Path(folder) / "start"
        start.write_text(START)
        start.chmod(0o755)
        nginx = f"{shutil.which('nginx')}:/usr/local/bin/nginx"
        subprocess.run(
            ["tests/cluster/testcluster/cluster", "image", "--user", "65532", IMAGE, start, nginx], check=True
        )


def pin(pids: list[int], core: int) -> None:
    for thread in (thread for pid in pids for thread in os.listdir(f"/proc/{pid}/task")):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), {core})


@contextmanager
def one_worker(space: Namespace) -> Iterator[None]:
    """The pods that follow are new, so no pinning outlasts this."""
    usual = space.call("GET", TIDEGATE)["spec"]["template"]["spec"]["containers"]
    try:
        space.replace_gateways({"containers": [it | {"args": [*it["args"], "--threads=1"]} for it in usual]})
        yield
    finally:
        space.replace_gateways({"containers": usual})


def ready_pod(space: Namespace, label: str) -> Json:
    def ready() -> Json | None:
        pods = space.call("GET", space.path("/api/v1", f"pods?labelSelector={label}"))["items"]
        return next(filter(is_ready, pods), None)

    return wait_for(f"a pod with {label}", ready, every=0.2)


def start_apps(space: Namespace) -> list[Json]:
    shares = {"app-00001": 90, "app-00002": 10}
    space.create_service("app", {"min-scale": 1, "max-scale": 1}, image=IMAGE)
    space.wait_ready("app")
    canary = {"spec": {"containers": [{"image": IMAGE, "env": [{"name": "VERSION", "value": "2"}]}]}}
    traffic = [{"revisionName": name, "percent": percent} for name, percent in shares.items()]
    space.edit_service("app", {"spec": {"template": canary, "traffic": traffic}})
    space.wait_ready("app")
    return [ready_pod(space, f"serving.knative.dev/revision={name}") for name in shares]


def start_nginx(space: Namespace, apps: list[Json]) -> Json:
    upstream = peers.nginx_upstream(*(f"{pod['status']['podIP']}:8080" for pod in apps))
    config = {"name": "CONFIG", "value": f"{upstream} server {{ listen 8080; {peers.NGINX_FORWARD} }}"}
    container = {"name": "nginx", "image": IMAGE, "env": [config], "readinessProbe": {"tcpSocket": {"port": 8080}}}
    # The gateway's pods have this filter too, which costs a little in each system call.
    spec = {"containers": [container], "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}}
    pod = {"metadata": {"name": "nginx", "labels": {"app": "nginx"}}, "spec": spec}
    space.call("POST", space.path("/api/v1", "pods"), pod)
    return ready_pod(space, "app=nginx")


def measure(space: Namespace, options: Options) -> Iterator[Figure]:
    load_image()
    cores = os.sched_getaffinity(0)
    with one_worker(space):
        apps = start_apps(space)
        proxies = [space.system_pods()[0], start_nginx(space, apps)]
        pin(node.pids(proxies), min(cores))
        pin(node.pids(apps), max(cores))
        for name, most in (("get", 1.25), ("browser", 1.5)):
            work, host = load.WORKS[name], f"app.{space.name}.example.com"
            runners = [
                load.Runner(work, load.Door(8080, host, it["status"]["podIP"]), node.pids([it])) for it in proxies
            ]
            ours: list[float] = []
            theirs: list[float] = []
            order = list(zip((ours, theirs), runners, strict=True))
            for _ in range(3 * options.rounds):
                order.reverse()
                for samples, runner in order:
                    samples.append(runner.run(options.seconds).cpu_microseconds)
            yield Figure(f"{work.title} in pods: nginx's CPU", "µs", theirs)
            yield Figure(f"{work.title} in pods: Tidegate's CPU", "µs", ours)
            yield Figure(f"{work.title} in pods: Tidegate over nginx", "×", ratios(ours, theirs), most)
