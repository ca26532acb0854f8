"""How soon a reserved instance answers for an app that takes 3 s to start, and what its handovers cost.

Each app gets a first request while only its reserved instance runs, and further ones through both handovers.
"""

import http.client
import time
from concurrent.futures import ThreadPoolExecutor

from . import harness
from .figure import Figure
from .options import Options

START_SECONDS = 3
# For each app, the seconds after which its requests resume. Together they cover the moments around the handover
# back to a reserved instance.
RESUME_DELAYS = {f"app-{n}": START_SECONDS - 0.1 + n * 0.03 for n in range(10)}


def latency_milliseconds(tidegate: harness.Tidegate, name: str) -> float | None:
    """The latency of one request, or None if it fails."""
    began = time.perf_counter()
    try:
        body = harness.get(tidegate.port, name=name)
    except (RuntimeError, OSError, http.client.HTTPException):
        return None
    return (time.perf_counter() - began) * 1000 if body else None


def has_logged(tidegate: harness.Tidegate, name: str, event: str, times: int = 1) -> bool:
    return tidegate.log().count(f"{name}-00001 {event}") >= times


def through_both_handovers(tidegate: harness.Tidegate, name: str) -> list[float | None]:
    replies: list[float | None] = []

    def call_for(seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            replies.append(latency_milliseconds(tidegate, name))
            time.sleep(0.01)

    def call_and_check_handover() -> bool:
        call_for(0.5)
        return has_logged(tidegate, name, "keeps 0 in reserve")

    harness.wait_for(f"a full-size {name}", call_and_check_handover, every=0)
    call_for(0.5)
    harness.wait_for(f"{name} to fall idle", lambda: has_logged(tidegate, name, "keeps 1 in reserve", 2))
    time.sleep(RESUME_DELAYS[name])
    call_for(1)
    return replies


def measure(_: Options) -> list[Figure]:
    with harness.scratch_folder() as folder, harness.tidegate(folder) as tidegate:
        services = [harness.service(name, ["sh", "app.sh", str(START_SECONDS)], folder, {}) for name in RESUME_DELAYS]
        for service in services:
            service["spec"]["template"]["metadata"]["annotations"] = {
                "knative.aliyun.com/reserve-instance": "enable",
                "autoscaling.knative.dev/window": "6s",
            }
        tidegate.serve(services)
        harness.wait_for(
            "the apps to idle", lambda: all(has_logged(tidegate, name, "goes to sleep") for name in RESUME_DELAYS)
        )
        first = [latency_milliseconds(tidegate, name) for name in RESUME_DELAYS]
        with ThreadPoolExecutor(len(RESUME_DELAYS)) as pool:
            runs = pool.map(lambda name: through_both_handovers(tidegate, name), RESUME_DELAYS)
            later = [reply for run in runs for reply in run]
    replies = first + later
    return [
        Figure("First reply from a reserved instance", "ms", [reply for reply in first if reply is not None], 50),
        Figure("Slowest reply during its handovers", "ms", [max(reply for reply in later if reply is not None)]),
        Figure(f"Failed requests, of {len(replies)}", "", [replies.count(None)], 0),
    ]
