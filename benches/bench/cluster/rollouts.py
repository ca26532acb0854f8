"""How soon traffic follows an edit, and how many requests a broken Revision fails."""

import http
import time

from ..figure import Figure
from ..harness import wait_for
from .harness import APP_IMAGE, Json, Namespace


def with_env(name: str, value: str) -> Json:
    return {"template": {"spec": {"containers": [{"image": APP_IMAGE, "env": [{"name": name, "value": value}]}]}}}


def all_to(revision: str) -> Json:
    names = ["app-00001", "app-00002"]
    return {"traffic": [{"revisionName": name, "percent": 100 * (name == revision), "tag": name} for name in names]}


def traffic_edit(namespace: Namespace) -> list[Figure]:
    create_two_revisions(namespace)
    return [Figure("a traffic edit is live", "ms", edit_times(namespace, 10), 100)]


def create_two_revisions(namespace: Namespace) -> None:
    namespace.gateways()
    namespace.create_service("app", {"min-scale": 1})
    namespace.wait_ready("app")
    namespace.edit_service("app", {"spec": with_env("VERSION", "2") | all_to("app-00002")})
    namespace.wait_ready("app")


def edit_times(namespace: Namespace, pairs: int) -> list[float]:
    """Milliseconds from sending an edit to the API server until both gateways answer from the other Revision."""
    clients = [namespace.client(gateway, "app") for gateway in namespace.gateways()]

    def switch_to(revision: str) -> float:
        time.sleep(1)
        start = time.monotonic()
        namespace.edit_service("app", {"spec": all_to(revision)})
        wait_for(
            "the edit", lambda: all(client.get()["env"]["K_REVISION"] == revision for client in clients), every=0.002
        )
        return (time.monotonic() - start) * 1000

    return [switch_to(name) for name in ["app-00001", "app-00002"] * pairs]


def rollback(namespace: Namespace) -> list[Figure]:
    """The share of 20 s of requests, at 100 a second, that fail before a broken Revision is rolled back."""
    clients = [namespace.client(gateway, "app") for gateway in namespace.gateways()]
    namespace.create_service("app", {"min-scale": 1})
    namespace.wait_ready("app")
    policy = {"serving.knative.dev/rollout-duration": "20s", "tidegate.dev/rollback-error-rate": "5%"}
    namespace.edit_service("app", {"metadata": {"annotations": policy}})

    shares = []
    for status in ("500", "501", "502"):
        namespace.edit_service("app", {"spec": with_env("APP_STATUS", status)})
        start, requests, failed = time.monotonic(), 2000, 0
        for index in range(requests):
            time.sleep(max(0.0, start + index / 100 - time.monotonic()))
            failed += clients[index % 2].send()[0] != http.HTTPStatus.OK
        if not failed:
            raise RuntimeError("the bad Revision never got a request")
        shares.append(100 * failed / requests)
    return [Figure("requests hurt by a release that only fails", "%", shares, 2)]
