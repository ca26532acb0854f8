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
from ..harness import GREETING, NGINX_COMMON, wait_for
from . import node
from .harness import TIDEGATE_DEPLOYMENT, Json, Namespace, is_ready
from .options import Options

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
def one_worker(namespace: Namespace) -> Iterator[None]:
    """Runs the gateways with one worker. They are replaced afterwards, which also undoes any pinning."""
    usual = namespace.call("GET", TIDEGATE_DEPLOYMENT)["spec"]["template"]["spec"]["containers"]
    try:
        namespace.replace_gateways(
            {"containers": [container | {"args": [*container["args"], "--threads=1"]} for container in usual]}
        )
        yield
    finally:
        namespace.replace_gateways({"containers": usual})


def ready_pod(namespace: Namespace, label: str) -> Json:
    def ready() -> Json | None:
        pods = namespace.call("GET", namespace.path("/api/v1", f"pods?labelSelector={label}"))["items"]
        return next(filter(is_ready, pods), None)

    return wait_for(f"a pod with {label}", ready, every=0.2)


def start_apps(namespace: Namespace) -> list[Json]:
    shares = {"app-00001": 90, "app-00002": 10}
    namespace.create_service("app", {"min-scale": 1, "max-scale": 1}, image=IMAGE)
    namespace.wait_ready("app")
    canary = {"spec": {"containers": [{"image": IMAGE, "env": [{"name": "VERSION", "value": "2"}]}]}}
    traffic = [{"revisionName": name, "percent": percent} for name, percent in shares.items()]
    namespace.edit_service("app", {"spec": {"template": canary, "traffic": traffic}})
    namespace.wait_ready("app")
    return [ready_pod(namespace, f"serving.knative.dev/revision={name}") for name in shares]


def start_nginx(namespace: Namespace, apps: list[Json]) -> Json:
    upstream = peers.nginx_upstream(*(f"{pod['status']['podIP']}:8080" for pod in apps))
    config = {"name": "CONFIG", "value": f"{upstream} server {{ listen 8080; {peers.NGINX_FORWARD} }}"}
    container = {"name": "nginx", "image": IMAGE, "env": [config], "readinessProbe": {"tcpSocket": {"port": 8080}}}
    # The gateway's pods have this seccomp profile too, which costs a little in each system call.
    spec = {"containers": [container], "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}}
    pod = {"metadata": {"name": "nginx", "labels": {"app": "nginx"}}, "spec": spec}
    namespace.call("POST", namespace.path("/api/v1", "pods"), pod)
    return ready_pod(namespace, "app=nginx")


def measure(namespace: Namespace, options: Options) -> Iterator[Figure]:
    load_image()
    cores = os.sched_getaffinity(0)
    with one_worker(namespace):
        apps = start_apps(namespace)
        proxy_pods = [namespace.system_pods()[0], start_nginx(namespace, apps)]
        pin(node.pids(proxy_pods), min(cores))
        pin(node.pids(apps), max(cores))
        for name, at_most in (("get", 1.25), ("browser", 1.5)):
            workload, host = load.WORKLOADS[name], f"app.{namespace.name}.example.com"
            runners = [
                load.Runner(workload, load.Target(8080, host, pod["status"]["podIP"]), node.pids([pod]))
                for pod in proxy_pods
            ]
            ours: list[float] = []
            theirs: list[float] = []
            order = list(zip((ours, theirs), runners, strict=True))
            for _ in range(3 * options.rounds):
                order.reverse()
                for samples, runner in order:
                    samples.append(runner.run(options.seconds).cpu_microseconds)
            yield Figure(f"{workload.title} in pods: nginx's CPU", "µs", theirs)
            yield Figure(f"{workload.title} in pods: Tidegate's CPU", "µs", ours)
            yield Figure(f"{workload.title} in pods: Tidegate over nginx", "×", ratios(ours, theirs), at_most)
