"""CPU per request in pods, beside an nginx pod. Both split 90/10 between the same two pods.

The gateway runs as the chart installs it, and nginx gets as many workers.

Both are asked on their pod's address. The scaler's container counts toward Tidegate's time.
"""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .. import load, peers
from ..figure import Figure, ratios
from ..harness import GREETING, NGINX_COMMON, wait_for
from . import node
from .harness import Json, Namespace, is_ready
from .options import Options

IMAGE = "dev.local/nginx:bench"
# The image's program. Its configuration comes from the environment, and is the app's by default.
START = f"""#!/bin/sh
cd /tmp
APP='server {{ listen 8080; location / {{ return 200 "{GREETING}\\n"; }} }}'
cat > nginx.conf <<END
daemon off; worker_processes ${{WORKERS:-1}}; pid nginx.pid; events {{ worker_connections 4096; }}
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


def worker_threads(gateway: Json) -> int:
    names = (name.read_text() for pid in node.pids([gateway]) for name in Path(f"/proc/{pid}/task").glob("*/comm"))
    return sum(name.startswith("gateway-") for name in names)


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


def start_nginx(namespace: Namespace, apps: list[Json], workers: int) -> Json:
    upstream = peers.nginx_upstream(*(f"{pod['status']['podIP']}:8080" for pod in apps))
    config = f"{upstream} server {{ listen 8080 reuseport; {peers.NGINX_FORWARD} }}"
    env = [{"name": "CONFIG", "value": config}, {"name": "WORKERS", "value": str(workers)}]
    container = {"name": "nginx", "image": IMAGE, "env": env, "readinessProbe": {"tcpSocket": {"port": 8080}}}
    # The gateway's pods have this seccomp profile too, which costs a little in each system call.
    spec = {"containers": [container], "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}}
    pod = {"metadata": {"name": "nginx", "labels": {"app": "nginx"}}, "spec": spec}
    namespace.call("POST", namespace.path("/api/v1", "pods"), pod)
    return ready_pod(namespace, "app=nginx")


def measure(namespace: Namespace, options: Options) -> Iterator[Figure]:
    load_image()
    gateway = namespace.system_pods()[0]
    proxy_pods = [gateway, start_nginx(namespace, start_apps(namespace), worker_threads(gateway))]
    yield Figure("Workers of each proxy in pods", "", [worker_threads(gateway)])
    for name in ("get", "browser"):
        workload, host = load.WORKLOADS[name], f"app.{namespace.name}.example.com"
        runners = [
            load.Runner(workload, load.Target(8080, host, pod["status"]["podIP"]), node.pids([pod]))
            for pod in proxy_pods
        ]
        ours, theirs = load.take_turns(runners, 6 * options.rounds, options.seconds)
        yield Figure(f"{workload.title} in pods: nginx's CPU", "µs", theirs)
        yield Figure(f"{workload.title} in pods: Tidegate's CPU", "µs", ours)
        yield Figure(f"{workload.title} in pods: Tidegate over nginx", "×", ratios(ours, theirs), 1.1)
