"""Models that take turns at GPUs. An extended resource stands in for those, so a pod too many cannot be scheduled.

The group has its default `min-stay` and `max-wait`.

`switch`: two models share one unit, and each is called when the other has been idle for 2 s. The switch is the time to
the reply. The old pod's exit is timed in that same switch, from its deletion until its containers have ended. The cold
start is that of an equal Service outside the group, in the same round.

`ten-models`: ten models share two units behind a `model-router`, for three minutes. One is called without a pause, two
stream replies of 3 s, and seven are called at random, every 40 s on average.
"""

import http.client
import json
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from ..figure import Figure
from ..harness import wait_for
from .background_load import Outcomes
from .harness import APP_IMAGE, SERVING, SYSTEM_NAMESPACE, Address, Json, Namespace

GPU = "example.com/gpu"
SETTINGS = f"/api/v1/namespaces/{SYSTEM_NAMESPACE}/configmaps/tidegate-settings"
SWITCHES = 10
LOAD_SECONDS = 180
HOLD_TIMEOUT_SECONDS = 300


@contextmanager
def capacity_group(namespace: Namespace, units: int) -> Iterator[None]:
    node = f"/api/v1/nodes/{namespace.call('GET', '/api/v1/nodes')['items'][0]['metadata']['name']}"
    namespace.call("PATCH", f"{node}/status", {"status": {"capacity": {GPU: str(units)}}})
    wait_for("the GPUs", lambda: namespace.call("GET", node)["status"]["allocatable"].get(GPU) == str(units), every=0.5)
    before = namespace.call("GET", SETTINGS)["data"]["settings.yaml"]
    groups = json.dumps({"gpu": {"units": units, "namespaces": [namespace.name]}})
    namespace.call("PATCH", SETTINGS, {"data": {"settings.yaml": f"{before}\ncapacity-groups: {groups}\n"}})
    time.sleep(2)
    try:
        yield
    finally:
        namespace.call("PATCH", SETTINGS, {"data": {"settings.yaml": before}})


def create_model(namespace: Namespace, name: str, plugins: str = "") -> None:
    annotations = {"tidegate.dev/capacity-group": "gpu"} | ({"tidegate.dev/plugins": plugins} if plugins else {})
    template = {
        "metadata": {"annotations": {"autoscaling.knative.dev/initial-scale": "0"}},
        "spec": {"containers": [{"image": APP_IMAGE, "resources": {"limits": {GPU: "1"}}}]},
    }
    service = {
        "apiVersion": "serving.knative.dev/v1",
        "kind": "Service",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"template": template},
    }
    namespace.call("POST", namespace.path(SERVING, "services"), service)
    namespace.wait_ready(name)


def events(namespace: Namespace, reason: str) -> int:
    return len(namespace.call("GET", namespace.path("/api/v1", f"events?fieldSelector=reason={reason}"))["items"])


def time_exit(pods: Iterator[Json]) -> float:
    next(pod for pod in pods if "deletionTimestamp" in pod["metadata"])
    deleted = time.monotonic()
    next(pod for pod in pods if pod["status"]["phase"] in ("Succeeded", "Failed"))
    return time.monotonic() - deleted


def switch(namespace: Namespace) -> list[Figure]:
    gateways = namespace.gateways()

    def time_request(name: str, turn: int) -> float:
        start = time.monotonic()
        namespace.client(gateways[turn // 2 % 2], name).get()
        return time.monotonic() - start

    def pods_of(name: str) -> str:
        return namespace.path("/api/v1", f"pods?labelSelector=serving.knative.dev/service={name}")

    switches, exits, cold_starts = [], [], []
    with capacity_group(namespace, 1), ThreadPoolExecutor(1) as watcher:
        names = ["first", "second"]
        for name in names:
            create_model(namespace, name)
        namespace.create_service("alone", {"initial-scale": 0, "window": "6s"})
        namespace.wait_ready("alone")
        time_request(names[1], 0)
        for turn in range(SWITCHES):
            holder, waiter = names[1 - turn % 2], names[turn % 2]
            wait_for("zero", lambda: not namespace.call("GET", pods_of("alone"))["items"], every=0.5, seconds=120)
            time_request(holder, turn)
            cold_starts.append(time_request("alone", turn))
            time.sleep(1)
            exit_time = watcher.submit(time_exit, namespace.watch(pods_of(holder)))
            switches.append(time_request(waiter, turn))
            exits.append(exit_time.result())
    rest = [whole - exit_ - cold for whole, exit_, cold in zip(switches, exits, cold_starts, strict=True)]
    return [
        Figure("a switch from an idle holder", "s", switches),
        Figure("the old pod's exit", "s", exits),
        Figure("the new one's cold start", "s", cold_starts),
        Figure("a switch, beyond that exit and that start", "s", rest, 0.5),
    ]


def ten_models(namespace: Namespace) -> list[Figure]:
    gateways = namespace.gateways()
    names = [f"model-{number}" for number in range(10)]
    outcomes, waits = Outcomes(), []
    host = f"{names[0]}.{namespace.name}.example.com"

    def ask(gateway: Address, model: str, path: str) -> None:
        start = time.monotonic()
        with closing(http.client.HTTPConnection(*gateway, timeout=HOLD_TIMEOUT_SECONDS + 10)) as connection:
            try:
                connection.request("POST", path, json.dumps({"model": model}), {"Host": host})
                response = connection.getresponse()
                waits.append(time.monotonic() - start)
                is_whole = response.read().endswith((b"}", b"}\n", b"data: 29\n\n"))
                outcomes.results.append(response.status if is_whole else "cut short")
            except (OSError, http.client.HTTPException) as error:
                outcomes.results.append(repr(error))

    def keep_asking(index: int, end: float) -> None:
        path = "/events?count=30&every=100" if index in (1, 2) else "/v1/chat/completions?sleep=100"
        chance, mean_pause = random.Random(index), [0.05, 5, 5, *[40] * 7][index]
        while (pause := chance.uniform(0, 2 * mean_pause)) < end - time.monotonic():
            time.sleep(pause)
            ask(chance.choice(gateways), names[index], path)

    with capacity_group(namespace, 2), ThreadPoolExecutor(len(names)) as clients:
        plugin = {
            "apiVersion": "tidegate.dev/v1",
            "kind": "Plugin",
            "metadata": {"name": "models"},
            "spec": {"type": "model-router", "config": {"models": {name: name for name in names}}},
        }
        namespace.call("POST", namespace.path("/apis/tidegate.dev/v1", "plugins"), plugin)
        for name in reversed(names):
            create_model(namespace, name, "models" if name == names[0] else "")
        end = time.monotonic() + LOAD_SECONDS
        for run in [clients.submit(keep_asking, index, end) for index in range(len(names))]:
            run.result()
    return [
        outcomes.failures("ten models on two units"),
        Figure("pods that found no free GPU", "", [events(namespace, "FailedScheduling")], 0),
        Figure("pods started", "", [events(namespace, "Started")]),
        Figure("the longest wait", "s", [max(waits)]),
    ]
