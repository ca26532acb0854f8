"""How soon traffic follows an edit, and what a bad release costs."""

import http
import time

from ..figure import Figure
from ..rig import wait_for
from .rig import APP_IMAGE, Json, Namespace


def with_env(name: str, value: str) -> Json:
    return {"template": {"spec": {"containers": [{"image": APP_IMAGE, "env": [{"name": name, "value": value}]}]}}}


def all_to(revision: str) -> Json:
    names = ["app-00001", "app-00002"]
    return {"traffic": [{"revisionName": name, "percent": 100 * (name == revision), "tag": name} for name in names]}


def traffic_edit(space: Namespace) -> list[Figure]:
    create_two_revisions(space)
    return [Figure("a traffic edit is live", "ms", edit_times(space, 10), 100)]


def create_two_revisions(space: Namespace) -> None:
    space.gateways()
    space.create_service("app", {"min-scale": 1})
    space.wait_ready("app")
    space.edit_service("app", {"spec": with_env("VERSION", "2") | all_to("app-00002")})
    space.wait_ready("app")


def edit_times(space: Namespace, pairs: int) -> list[float]:
    """Milliseconds from sending an edit to the API server until both gateways answer from the other Revision."""
    callers = [space.caller(gateway, "app") for gateway in space.gateways()]

    def switch_to(revision: str) -> float:
        time.sleep(1)
        start = time.monotonic()
        space.edit_service("app", {"spec": all_to(revision)})
        wait_for("the edit", lambda: all(it.get()["env"]["K_REVISION"] == revision for it in callers), every=0.002)
        return (time.monotonic() - start) * 1000

    return [switch_to(name) for name in ["app-00001", "app-00002"] * pairs]


def rollback(space: Namespace) -> list[Figure]:
    """The share of 20 s of requests, at 100 a second, that a Revision which only answers 500 gets to fail."""
    callers = [space.caller(gateway, "app") for gateway in space.gateways()]
    space.create_service("app", {"min-scale": 1})
    space.wait_ready("app")
    policy = {"serving.knative.dev/rollout-duration": "20s", "tidegate.dev/rollback-error-rate": "5%"}
    space.edit_service("app", {"metadata": {"annotations": policy}})

    shares = []
    for status in ("500", "501", "502"):
        space.edit_service("app", {"spec": with_env("APP_STATUS", status)})
        start, requests, failed = time.monotonic(), 2000, 0
        for index in range(requests):
            time.sleep(max(0.0, start + index / 100 - time.monotonic()))
            failed += callers[index % 2].send()[0] != http.HTTPStatus.OK
        if not failed:
            raise RuntimeError("the bad Revision never got a request")
        shares.append(100 * failed / requests)
    return [Figure("requests hurt by a release that only fails", "%", shares, 2)]
