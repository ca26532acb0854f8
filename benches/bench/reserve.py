"""How soon a reserved instance answers for an app that takes 3 s to start, and what its handovers cost."""

import http.client
import time
from concurrent.futures import ThreadPoolExecutor

from . import rig
from .figure import Figure
from .options import Options

START_SECONDS = 3
# Each app's requests return at another moment around its handover back to a reserved instance.
RETURNS_AFTER = {f"app-{n}": START_SECONDS - 0.1 + n * 0.03 for n in range(10)}


def milliseconds(tidegate: rig.Tidegate, name: str) -> float | None:
    """None if the request fails."""
    began = time.perf_counter()
    try:
        body = rig.get(tidegate.port, name=name)
    except (RuntimeError, OSError, http.client.HTTPException):
        return None
    return (time.perf_counter() - began) * 1000 if body else None


def has_logged(tidegate: rig.Tidegate, name: str, event: str, times: int = 1) -> bool:
    return tidegate.log().count(f"{name}-00001 {event}") >= times


def through_both_handovers(tidegate: rig.Tidegate, name: str) -> list[float | None]:
    replies: list[float | None] = []

    def call_for(seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            replies.append(milliseconds(tidegate, name))
            time.sleep(0.01)

    def call_until_relieved() -> bool:
        call_for(0.5)
        return has_logged(tidegate, name, "keeps 0 in reserve")

    rig.wait_for(f"a full-size {name}", call_until_relieved, every=0)
    call_for(0.5)
    rig.wait_for(f"{name} to fall idle", lambda: has_logged(tidegate, name, "keeps 1 in reserve", 2))
    time.sleep(RETURNS_AFTER[name])
    call_for(1)
    return replies


def measure(_: Options) -> list[Figure]:
    with rig.scratch_folder() as folder, rig.tidegate(folder) as tidegate:
        services = [rig.service(name, ["sh", "app.sh", str(START_SECONDS)], folder, {}) for name in RETURNS_AFTER]
        for service in services:
            service["spec"]["template"]["metadata"]["annotations"] = {
                "knative.aliyun.com/reserve-instance": "enable",
                "autoscaling.knative.dev/window": "6s",
            }
        tidegate.serve(services)
        rig.wait_for("the apps to idle", lambda: all(has_logged(tidegate, it, "goes to sleep") for it in RETURNS_AFTER))
        first = [milliseconds(tidegate, name) for name in RETURNS_AFTER]
        with ThreadPoolExecutor(len(RETURNS_AFTER)) as pool:
            runs = pool.map(lambda name: through_both_handovers(tidegate, name), RETURNS_AFTER)
            later = [reply for run in runs for reply in run]
    replies = first + later
    return [
        Figure("First reply from a reserved instance", "ms", [it for it in first if it is not None], 50),
        Figure("Slowest reply during its handovers", "ms", [max(it for it in later if it is not None)]),
        Figure(f"Failed requests, of {len(replies)}", "", [replies.count(None)], 0),
    ]
