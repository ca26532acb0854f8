"""How soon an app answers from zero."""

import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from ..figure import Figure
from ..rig import wait_for
from .rig import APP_IMAGE, Caller, Json, Namespace

ROUNDS = 15


def cold_start(space: Namespace) -> list[Figure]:
    """A sleeping Service against a bare Deployment, asked on its pod's address as soon as that is published."""
    gateways = space.gateways()
    for round_ in range(ROUNDS):
        space.create_service(f"app-{round_}", {"initial-scale": 0, "window": "1h"})
        space.call("POST", space.path("/apis/apps/v1", "deployments"), deployment(f"bare-{round_}"))
    for round_ in range(ROUNDS):
        space.wait_ready(f"app-{round_}")

    # The kubelet looks at its containers once a second, so each start begins at a random phase of that.
    phases = random.Random(1)
    bare, woken = [], []
    for round_ in range(ROUNDS):
        time.sleep(1.5 + phases.random())
        bare.append(start_bare(space, f"bare-{round_}"))
        time.sleep(1.5 + phases.random())
        start = time.monotonic()
        space.caller(gateways[round_ % 2], f"app-{round_}").get()
        woken.append(time.monotonic() - start)
    return [
        Figure("cold start, bare Deployment", "s", bare),
        Figure("cold start, Tidegate", "s", woken),
        Figure("cold start, ratio of the medians", "×", [statistics.median(woken) / statistics.median(bare)], 1.15),
    ]


def burst(space: Namespace) -> list[Figure]:
    """Twenty requests of 3 s from zero, with one request a pod and at most ten pods."""
    gateways = space.gateways()
    seconds = []
    for name in ("first", "second", "third"):
        space.create_service(name, {"initial-scale": 0, "max-scale": 10, "window": "1h"}, limit=1)
        space.wait_ready(name)
        time.sleep(3)
        callers = [space.caller(gateways[index % 2], name) for index in range(20)]
        start = time.monotonic()
        with ThreadPoolExecutor(len(callers)) as pool:
            list(pool.map(lambda caller: caller.get("/?sleep=3000"), callers))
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


def start_bare(space: Namespace, name: str) -> float:
    pods = space.watch(space.path("/api/v1", f"pods?labelSelector=app={name}"))
    start = time.monotonic()
    space.call("PATCH", space.path("/apis/apps/v1", f"deployments/{name}/scale"), {"spec": {"replicas": 1}})
    address = next(pod["status"]["podIP"] for pod in pods if "podIP" in pod["status"])

    def answers() -> bool:
        try:
            return bool(Caller((address, 8080), name).get())
        except ConnectionRefusedError:
            return False

    wait_for("the bare pod", answers, every=0.002)
    return time.monotonic() - start
