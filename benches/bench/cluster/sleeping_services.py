"""What hundreds and thousands of sleeping Services cost. The rows share one set, which only grows.

The Services have `initial-scale: 0`. Memory is the proportional set size of every process in both pods, and CPU is
averaged once the cluster is at rest. The kubelet spreads wakes over a second, so wakes among thousands count as no
slower if their median is within the upper quartile at the smaller size. Kubernetes works through new Deployments at
20 writes a second, unless `CLUSTER_CONTROLLER_QPS` raises that when the cluster starts.

In churn, writes are counted by both the API server and the scalers. Dry runs store nothing, so they have a row of
their own: each scaler sends one a minute to check the webhook. A new route is live when both gateways answer for it.
"""

import math
import random
import re
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from ..figure import Figure
from ..harness import cpu_seconds, metric, wait_for
from . import node, rollouts
from .harness import SERVING, TIDEGATE_DEPLOYMENT, Client, Json, Namespace, is_ready
from .options import Options

# A short window puts it back to sleep soon, so that woken pods do not pile up.
SLEEPER = {"initial-scale": 0, "window": "6s"}
SETTLE_TIMEOUT_SECONDS = 1800


@dataclass(frozen=True)
class ApiWrites:
    stored: int
    dry_runs: int


def api_writes() -> ApiWrites:
    """The API server's count of writes to Knative's kinds, workloads, Services and Secrets. Leases are left out."""
    page = subprocess.run(["kubectl", "get", "--raw", "/metrics"], capture_output=True, text=True, check=True).stdout
    lines = re.findall(r'^apiserver_request_total{(.*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*)} (\S+)$', page, re.M)
    ours = re.compile(r'group="(apps|[\w.]*knative\.dev)"|resource="(services|endpointslices|secrets)"')
    counts = {labels: int(float(count)) for labels, count in lines if ours.search(labels)}
    if not (stored := sum(count for labels, count in counts.items() if 'dry_run=""' in labels)):
        raise RuntimeError("the API server's metrics show no write at all")
    return ApiWrites(stored, dry_runs=sum(counts.values()) - stored)


def answered_at(client: Client) -> float:
    client.get()
    return time.monotonic()


def is_routed(client: Client) -> bool:
    """A request that may not wake the app is answered as soon as the route is there."""
    return client.send("/monitor")[0] == 200


@dataclass(frozen=True)
class IdleCost:
    """The memory and CPU are those of both of Tidegate's pods together."""

    mib: float
    millicores: float
    writes_by_api_server_count: int
    writes_by_scaler_count: int
    dry_runs: int


@dataclass
class SleepingServices:
    namespace: Namespace
    options: Options
    size: int = 0
    woken: int = 0
    baseline: dict[str, Figure] = field(default_factory=dict)
    phases: random.Random = field(default_factory=partial(random.Random, 1))

    def create(self, names: list[str]) -> None:
        """One after another, as `kubectl apply` does."""
        for name in names:
            self.namespace.create_service(name, SLEEPER)

    def grow(self, size: int) -> float:
        """Adds Services up to `size` and lets the cluster settle. Returns the seconds until all of them were Ready."""
        if not self.size:
            self.namespace.replace_gateways()
        waiting = {f"sleeper-{n}" for n in range(self.size, size)}
        versions = self.namespace.watch(self.namespace.path(SERVING, "services?"))
        start = time.monotonic()
        with ThreadPoolExecutor(1) as applier:
            applied = applier.submit(self.create, sorted(waiting))
            try:
                while waiting:
                    if is_ready(service := next(versions)):
                        waiting.discard(service["metadata"]["name"])
            finally:
                applied.result()
        seconds = time.monotonic() - start
        self.size = max(size, self.size)
        self.settle()
        return seconds

    def settle(self) -> None:
        """Waits until writes stop. The Deployment controller is rate-limited, so its backlog would delay a wake."""

        def has_settled() -> bool:
            before = api_writes().stored
            time.sleep(3)
            pods = self.namespace.path("/api/v1", "pods?labelSelector=serving.knative.dev/service!=app")
            return api_writes().stored == before and not self.namespace.call("GET", pods)["items"]

        wait_for("the cluster to come to rest", has_settled, every=0, seconds=SETTLE_TIMEOUT_SECONDS)

    def idle(self) -> IdleCost:
        pods = self.namespace.system_pods()
        pids = node.pids(pods)

        def own_writes() -> int:
            pages = [
                node.probe((pod["status"]["podIP"], node.SCALER_ADMIN_PORT), "/metrics")[1].decode() for pod in pods
            ]
            if not all(pages):
                raise RuntimeError("a scaler does not answer")
            return round(sum(metric(page, "tidegate_scaler_writes_total") for page in pages))

        seen, own, cpu = api_writes(), own_writes(), sum(map(cpu_seconds, pids))
        time.sleep(self.options.idle_seconds)
        millicores = 1000 * (sum(map(cpu_seconds, pids)) - cpu) / self.options.idle_seconds
        now = api_writes()
        return IdleCost(
            mib=node.memory_mib(pids),
            millicores=millicores,
            writes_by_api_server_count=now.stored - seen.stored,
            writes_by_scaler_count=own_writes() - own,
            dry_runs=now.dry_runs - seen.dry_runs,
        )

    def wake(self) -> float:
        """The seconds that one wake takes. It starts at a random point in the kubelet's one-second cycle."""
        self.woken += 1
        client = self.namespace.client(self.namespace.gateways()[self.woken % 2], f"sleeper-{self.woken % self.size}")
        time.sleep(1.5 + self.phases.random())
        start = time.monotonic()
        return answered_at(client) - start

    def start_up(self) -> tuple[float, float]:
        """Adds a pod. Returns the seconds until its gateway is ready, and the CPU seconds that it has used."""
        known = {pod["metadata"]["uid"] for pod in self.namespace.system_pods()}

        def new_pod() -> Json:
            return next((pod for pod in self.namespace.system_pods() if pod["metadata"]["uid"] not in known), {})

        start = time.monotonic()
        self.namespace.call("PATCH", f"{TIDEGATE_DEPLOYMENT}/scale", {"spec": {"replicas": 3}})
        try:
            ip = wait_for("the pod's address", lambda: new_pod().get("status", {}).get("podIP"), every=0.1)
            wait_for("its gateway", lambda: node.probe((ip, node.GATEWAY_ADMIN_PORT), "/readyz")[0] == 200, seconds=300)
            seconds = time.monotonic() - start
            self.namespace.gateways(3)
            return seconds, sum(map(cpu_seconds, node.pids([new_pod()])))
        finally:
            self.namespace.gateways(2)

    def sleepers(self) -> Iterator[Figure]:
        size = self.options.sleepers
        yield Figure(f"{size:,} sleeping Services: all Ready", "s", [self.grow(size)], 40)
        cost = self.idle()
        yield Figure(f"{size:,} sleeping Services: memory of both pods", "MiB", [cost.mib], 120)
        yield Figure(f"{size:,} sleeping Services: CPU of both pods", "mCPU", [cost.millicores], 20)

    def measure_all(self) -> dict[str, Figure]:
        memory = node.memory_mib(node.pids(self.namespace.system_pods()))
        title, rounds = f"{self.size:,} Services", self.options.rounds
        edits = rollouts.edit_times(self.namespace, rounds)
        wakes = [self.wake() for _ in range(2 * rounds)]
        starts = [self.start_up() for _ in range(min(rounds, 3))]
        return {
            "memory": Figure(f"{title}: memory of both pods", "MiB", [memory]),
            "start-up": Figure(f"{title}: a new pod is ready", "s", [seconds for seconds, _ in starts]),
            "start-up CPU": Figure(f"{title}: its CPU time by then", "s", [cpu for _, cpu in starts]),
            "edit": Figure(f"{title}: a traffic edit is live", "ms", edits, 100),
            "wake": Figure(f"{title}: a wake", "s", wakes),
        }

    def thousands_baseline(self) -> Iterator[Figure]:
        """Measures the smaller size, with which `thousands` compares its figures."""
        self.grow(self.options.sleepers)
        rollouts.create_two_revisions(self.namespace)
        self.baseline = self.measure_all()
        yield from self.baseline.values()

    def thousands(self) -> Iterator[Figure]:
        small, large = self.options.sleepers, self.options.thousands
        yield Figure(f"{large - self.size:,} more Services: all Ready", "s", [self.grow(large)])
        yield Figure(f"{large:,} Services: CPU of both pods", "mCPU", [self.idle().millicores])
        found = self.measure_all()
        yield from found.values()
        for name in ("memory", "start-up", "start-up CPU"):
            growth = found[name].median / self.baseline[name].median
            yield Figure(f"{large:,} Services over {small:,}: {name}", "×", [growth], large / small)
        # The kubelet spreads wakes over a second, so two equal medians would fail a plain comparison half the time.
        slower = found["wake"].median / self.baseline["wake"].quartiles[1]
        yield Figure(f"Median wake at {large:,} over the upper quartile at {small:,}", "×", [slower], 1)

    def churn(self) -> Iterator[Figure]:
        """Idles, and then deletes a Service, adds one and wakes one, all at once."""
        self.grow(self.options.crowd)
        title = f"{self.size:,} Services"
        cost = self.idle()
        idle = f"{title}: writes in {self.options.idle_seconds:g} idle seconds"
        yield Figure(f"{idle}, by the API server's count", "", [cost.writes_by_api_server_count], 0)
        yield Figure(f"{idle}, by the scalers' count", "", [cost.writes_by_scaler_count], 0)

        gateways = self.namespace.gateways()
        webhook_checks = len(gateways) * math.ceil(self.options.idle_seconds / 60)
        yield Figure(f"{title}: dry runs in that time", "", [cost.dry_runs], webhook_checks)

        live, wakes = [], []
        for round_ in range(self.options.rounds):
            name = f"added-{round_}"
            deleted = f"added-{round_ - 1}" if round_ else f"sleeper-{self.size - 1}"
            sleeper = self.namespace.client(gateways[round_ % 2], f"sleeper-{self.size - 2 - round_}")
            time.sleep(1.5 + self.phases.random())
            with ThreadPoolExecutor(1) as waker:
                self.namespace.call("DELETE", self.namespace.path(SERVING, f"services/{deleted}"))
                start = time.monotonic()
                answered = waker.submit(answered_at, sleeper)
                self.namespace.create_service(
                    name, SLEEPER, service_annotations={"tidegate.dev/no-wake-paths": "/monitor"}
                )
                for gateway in gateways:
                    wait_for("the new route", partial(is_routed, self.namespace.client(gateway, name)), every=0.005)
                live.append((time.monotonic() - start) * 1000)
            wakes.append(answered.result() - start)
        self.namespace.call("DELETE", self.namespace.path(SERVING, f"services/{name}"))
        self.namespace.create_service(f"sleeper-{self.size - 1}", SLEEPER)
        yield Figure(f"{title}: a new route is live, just after a deletion", "ms", live, 1000)
        yield Figure(f"{title}: a wake at the same time", "s", wakes)
