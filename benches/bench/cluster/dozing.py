"""What dozing frees and what its first reply costs, with real runtimes. See real_apps.py for the apps.

Each has an HTTP readiness probe and an HTTP liveness probe, every 5 s. Memory is the usage of the pod's cgroup.
"""

import functools
import os
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..figure import Figure
from ..harness import wait_for
from . import node
from .harness import APP_IMAGE, SERVING, SYSTEM_NAMESPACE, Address, Json, Namespace, is_ready
from .real_apps import APPS, RealApp

MIB = 1 << 20
REQUEST_MIB = 256
ROUNDS = 7
COPIES = 3
SETTLE_SECONDS = 120
CROWD, ROOM = 30, 5


class Deployed:
    """One Service that runs a real app, and sleeps 6 s after its last request."""

    def __init__(self, namespace: Namespace, gateway: Address, app: RealApp, suffix: str, sleep: str) -> None:
        self.namespace, self.gateway, self.name = namespace, gateway, f"{app.name.lower()}-{suffix}"
        probe = {"httpGet": {"path": "/healthz"}, "periodSeconds": 5}
        container = {
            "image": app.image,
            "resources": {"requests": {"cpu": "100m", "memory": f"{REQUEST_MIB}Mi"}},
            "readinessProbe": probe,
            "livenessProbe": probe | {"initialDelaySeconds": 20},
        }
        annotations = {"tidegate.dev/sleep": sleep, "tidegate.dev/idle-timeout": "6s"}
        template = {"metadata": {"annotations": annotations}, "spec": {"containers": [container]}}
        service = {"apiVersion": "serving.knative.dev/v1", "kind": "Service", "metadata": {"name": self.name}}
        namespace.call("POST", namespace.path(SERVING, "services"), service | {"spec": {"template": template}})
        wait_for(self.name, lambda: any(map(is_ready, self.pods())), every=0.2, seconds=300)
        namespace.wait_ready(self.name)

    def pods(self) -> list[Json]:
        path = self.namespace.path("/api/v1", f"pods?labelSelector=serving.knative.dev/service={self.name}")
        return list(self.namespace.call("GET", path)["items"])

    def wait_until_dozing(self) -> None:
        def has_shrunk(pod: Json) -> bool:
            return bool(node.containers(pod)[0]["resources"]["requests"]["cpu"] == "10m")

        wait_for(f"{self.name} to doze", lambda: any(map(has_shrunk, self.pods())), every=0.2)

    def reply_ms(self) -> float:
        start = time.monotonic()
        self.namespace.client(self.gateway, self.name).get()
        return (time.monotonic() - start) * 1e3

    def usage_mib(self) -> float:
        (pod,) = self.pods()
        return node.cgroup_usage(pod) / MIB


def without_agent(namespace: Namespace) -> Iterator[Figure]:
    """A warm reply is taken 3 s after the one before, so that neither kind finds the processor's caches hot."""
    gateway = namespace.gateways()[0]
    deployed = [Deployed(namespace, gateway, app, "doze", "doze") for app in load_images()]
    times: dict[str, list[float]] = {}
    for round_ in range(ROUNDS + 1):
        for service in deployed:
            service.wait_until_dozing()
        for kind in ("dozing", "warm"):
            time.sleep(3)
            for app, service in zip(APPS, deployed, strict=True):
                reply = service.reply_ms()
                # In the first round, each app still loads and compiles its code.
                if round_ > 0:
                    times.setdefault(f"{app.name}, {kind}", []).append(reply)
                time.sleep(0.5)
    for app in APPS:
        dozing, warm = times[f"{app.name}, dozing"], times[f"{app.name}, warm"]
        yield Figure(f"{app.name}: warm reply", "ms", warm)
        yield Figure(f"{app.name}: first reply, dozing with no agent", "ms", dozing)
        added = statistics.median(dozing) - statistics.median(warm)
        yield Figure(f"{app.name}: difference of the medians", "ms", [added], at_most=5)


def with_agent(namespace: Namespace) -> Iterator[Figure]:
    gateway = namespace.gateways()[0]
    cold = {app.name: cold_starts(Deployed(namespace, gateway, app, "zero", "zero")) for app in load_images()}
    copies = [(app, Deployed(namespace, gateway, app, str(index), "doze")) for index in range(COPIES) for app in APPS]
    awake = {}
    for _, service in copies:
        for _ in range(20):
            service.reply_ms()
        awake[service.name] = service.usage_mib()

    freed: dict[str, list[float]] = {app.name: [] for app in APPS}
    first: dict[str, list[float]] = {app.name: [] for app in APPS}
    with swap_file(), agent(), swap_writes() as writes:
        for _ in range(2):
            for _, service in copies:
                service.wait_until_dozing()
            time.sleep(SETTLE_SECONDS)
            for app, service in copies:
                freed[app.name].append(100 * (1 - service.usage_mib() / awake[service.name]))
            for app, service in copies:
                first[app.name].append(service.reply_ms())
                time.sleep(1)
        namespace.call("DELETE", namespace.path(SERVING, "services"))
        wait_until_empty(namespace)
    for app in APPS:
        name = app.name
        yield Figure(f"{name}: memory awake", "MiB", [awake[service.name] for of, service in copies if of == app])
        yield Figure(f"{name}: memory freed after two minutes", "%", freed[name], at_least=85)
        yield Figure(f"{name}: cold start", "ms", cold[name])
        yield Figure(f"{name}: first reply, paged out", "ms", first[name])
        share = statistics.median(first[name]) / statistics.median(cold[name])
        yield Figure(f"{name}: ratio of the medians", "×", [share], at_most=0.1)
    yield Figure("most written to swap in one second", "MiB", [max(writes)])


def crowded_node(namespace: Namespace) -> list[Figure]:
    """Another pod requests all of the node's memory except that of five awake apps. Calls are a second apart."""
    gateway = namespace.gateways()[0]
    apps = load_images()
    with swap_file(), agent():
        fill_node(namespace, leave=ROOM * REQUEST_MIB * MIB)
        crowd = [Deployed(namespace, gateway, apps[index % len(apps)], str(index), "doze") for index in range(CROWD)]
        first_pods = {pod["metadata"]["uid"] for service in crowd for pod in service.pods()}
        replies, failed, deferred = [], 0, 0
        for _ in range(3):
            time.sleep(45)
            for index, service in enumerate(crowd):
                try:
                    replies.append(service.reply_ms())
                except (OSError, RuntimeError):
                    failed += 1
                time.sleep(1)
                conditions = [state["type"] for pod in crowd[index - 2].pods() for state in pod["status"]["conditions"]]
                deferred += "PodResizePending" in conditions
        pods = [pod for service in crowd for pod in service.pods()]
        restarts = sum(status["restartCount"] for pod in pods for status in node.containers(pod))
        replaced = len(first_pods ^ {pod["metadata"]["uid"] for pod in pods})
        namespace.call("DELETE", namespace.path(SERVING, "services"))
        wait_until_empty(namespace)
    return [
        Figure(f"{CROWD} apps in the room of {ROOM}: replies", "ms", replies),
        Figure("calls after which the pod had no room to grow", "", [deferred]),
        Figure("failed requests", "", [failed], at_most=0),
        Figure("restarts, and pods that came or went", "", [restarts + replaced], at_most=0),
    ]


@functools.cache
def load_images() -> list[RealApp]:
    for app in APPS:
        app.load_image()
    return APPS


def cold_starts(service: Deployed) -> list[float]:
    times = []
    for _ in range(5):
        wait_for(f"{service.name} to sleep", lambda: not service.pods(), every=0.2)
        times.append(service.reply_ms())
    return times


def wait_until_empty(namespace: Namespace) -> None:
    """Turning swap off reads back all that it holds, so the apps go first."""
    path = namespace.path("/api/v1", "pods?labelSelector=serving.knative.dev/service")
    wait_for("the apps to go", lambda: not namespace.call("GET", path)["items"], every=1, seconds=120)


def fill_node(namespace: Namespace, leave: int) -> None:
    (only_node,) = namespace.call("GET", "/api/v1/nodes")["items"]
    pods = namespace.call("GET", "/api/v1/pods")["items"]
    specs = [spec for pod in pods for spec in pod["spec"]["containers"] + pod["spec"].get("initContainers", [])]
    taken = sum(parse_bytes(spec["resources"].get("requests", {}).get("memory", "0Ki")) for spec in specs)
    request = parse_bytes(only_node["status"]["allocatable"]["memory"]) - taken - leave
    container = {"name": "app", "image": APP_IMAGE, "resources": {"requests": {"memory": str(request)}}}
    filler = {"metadata": {"name": "filler"}, "spec": {"containers": [container]}}
    namespace.call("POST", namespace.path("/api/v1", "pods"), filler)
    wait_for("the filler", lambda: is_ready(namespace.call("GET", namespace.path("/api/v1", "pods/filler"))))


def parse_bytes(quantity: str) -> int:
    return int(quantity[:-2]) << {"Ki": 10, "Mi": 20, "Gi": 30}[quantity[-2:]]


@contextmanager
def swap_file() -> Iterator[None]:
    with tempfile.NamedTemporaryFile(dir="/var/tmp") as file:
        os.posix_fallocate(file.fileno(), 0, 8 << 30)
        subprocess.run(["mkswap", "--quiet", file.name], check=True)
        subprocess.run(["swapon", file.name], check=True)
        try:
            yield
        finally:
            subprocess.run(["swapoff", file.name], check=True)


@contextmanager
def agent() -> Iterator[None]:
    def switch(enabled: str, pod_security: str) -> None:
        label = f"pod-security.kubernetes.io/enforce={pod_security}"
        upgrade = ["helm", "upgrade", "tidegate", "conf/helm/tidegate", "--namespace", SYSTEM_NAMESPACE, "--wait"]
        for command in (
            ["kubectl", "label", "--overwrite", "namespace", SYSTEM_NAMESPACE, label],
            [*upgrade, "--reuse-values", "--set", f"agent.enabled={enabled}"],
        ):
            subprocess.run(command, check=True, capture_output=True)

    switch("true", "privileged")
    try:
        yield
    finally:
        switch("false", "restricted")


@contextmanager
def swap_writes() -> Iterator[list[float]]:
    """The mebibytes that the machine writes to swap in each second."""

    def written() -> float:
        pages = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())["pswpout"]
        return int(pages) * os.sysconf("SC_PAGE_SIZE") / MIB

    def sample() -> None:
        before = written()
        while not done.wait(1):
            total = written()
            writes.append(total - before)
            before = total

    writes: list[float] = []
    done = threading.Event()
    threading.Thread(target=sample).start()
    try:
        yield writes
    finally:
        done.set()
