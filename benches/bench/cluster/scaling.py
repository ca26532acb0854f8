"""How soon an app answers from zero.

The two kinds of cold start take turns, each at a random phase of the kubelet's one-second cycle. The bare Deployment
is timed from the write that scales it until its pod answers on its published address.
"""

import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from ..figure import Figure
from ..harness import wait_for
from .harness import APP_IMAGE, Client, Json, Namespace

ROUNDS = 15


def cold_start(namespace: Namespace) -> list[Figure]:
    """Compares a sleeping Service with a bare Deployment, whose pod is polled as soon as it has an address."""
    gateways = namespace.gateways()
    for round_ in range(ROUNDS):
        namespace.create_service(f"app-{round_}", {"initial-scale": 0, "window": "1h"})
        namespace.call("POST", namespace.path("/apis/apps/v1", "deployments"), deployment(f"bare-{round_}"))
    for round_ in range(ROUNDS):
        namespace.wait_ready(f"app-{round_}")

    # The kubelet looks at its containers once a second, so each start begins at a random phase of that.
    phases = random.Random(1)
    bare, woken = [], []
    for round_ in range(ROUNDS):
        time.sleep(1.5 + phases.random())
        bare.append(start_bare(namespace, f"bare-{round_}"))
        time.sleep(1.5 + phases.random())
        start = time.monotonic()
        namespace.client(gateways[round_ % 2], f"app-{round_}").get()
        woken.append(time.monotonic() - start)
    return [
        Figure("cold start, bare Deployment", "s", bare),
        Figure("cold start, Tidegate", "s", woken),
        Figure("cold start, ratio of the medians", "×", [statistics.median(woken) / statistics.median(bare)], 1.15),
    ]


def burst(namespace: Namespace) -> list[Figure]:
    """Twenty requests of 3 s from zero, with one request a pod and at most ten pods."""
    gateways = namespace.gateways()
    seconds = []
    for name in ("first", "second", "third"):
        namespace.create_service(name, {"initial-scale": 0, "max-scale": 10, "window": "1h"}, limit=1)
        namespace.wait_ready(name)
        time.sleep(3)
        clients = [namespace.client(gateways[index % 2], name) for index in range(20)]
        start = time.monotonic()
        with ThreadPoolExecutor(len(clients)) as pool:
            list(pool.map(lambda client: client.get("/?sleep=3000"), clients))
        seconds.append(time.monotonic() - start)
    return [Figure("20 requests of 3 s from zero", "s", seconds, 10)]


def deployment(name: str) -> Json:
    labels = {"app": name}
    pod = {"containers": [{"name": "app", "image": APP_IMAGE}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    return {
        "metadata": {"name": name},
        "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template},
    }


def start_bare(namespace: Namespace, name: str) -> float:
    pods = namespace.watch(namespace.path("/api/v1", f"pods?labelSelector=app={name}"))
    start = time.monotonic()
    namespace.call("PATCH", namespace.path("/apis/apps/v1", f"deployments/{name}/scale"), {"spec": {"replicas": 1}})
    address = next(pod["status"]["podIP"] for pod in pods if "podIP" in pod["status"])

    def is_serving() -> bool:
        try:
            return bool(Client((address, 8080), name).get())
        except ConnectionRefusedError:
            return False

    wait_for("the bare pod", is_serving, every=0.002)
    return time.monotonic() - start
