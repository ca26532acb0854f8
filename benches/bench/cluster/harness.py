"""The API server and the gateways, reached over HTTP so that no figure includes kubectl's start-up."""

import http.client
import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..harness import wait_for

Json = dict[str, Any]
Address = tuple[str, int]

APP_IMAGE = "dev.local/testapp:test"
SYSTEM_NAMESPACE = "tidegate-system"
TIDEGATE_DEPLOYMENT = f"/apis/apps/v1/namespaces/{SYSTEM_NAMESPACE}/deployments/tidegate"
SERVING = "/apis/serving.knative.dev/v1"


class Client:
    """One connection to a gateway or a pod."""

    def __init__(self, address: Address, host: str) -> None:
        self.connection = http.client.HTTPConnection(*address, timeout=120)
        self.host = host

    def send(self, path: str = "/") -> tuple[int, bytes]:
        self.connection.request("GET", path, headers={"Host": self.host})
        response = self.connection.getresponse()
        return response.status, response.read()

    def get(self, path: str = "/") -> Json:
        status, body = self.send(path)
        if status != http.HTTPStatus.OK:
            raise RuntimeError(f"{self.host}{path} answered {status}")
        return dict(json.loads(body))


@dataclass
class Namespace:
    proxy: Address
    name: str = ""

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        connection = http.client.HTTPConnection(*self.proxy, timeout=60)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        connection.request(method, path, json.dumps(body) if body else None, {"Content-Type": kind})
        response = connection.getresponse()
        result = dict(json.load(response))
        connection.close()
        if response.status >= http.HTTPStatus.BAD_REQUEST:
            raise RuntimeError(f"{method} {path}: {result.get('message')}")
        return result

    def watch(self, path: str) -> Iterator[Json]:
        """Connects at once, and yields each version of the objects. `path` must already have a `?`."""
        connection = http.client.HTTPConnection(*self.proxy, timeout=60)
        connection.request("GET", f"{path}&watch=true&resourceVersion=0")
        return map(object_of, connection.getresponse())

    def path(self, group: str, rest: str) -> str:
        return f"{group}/namespaces/{self.name}/{rest}"

    def create_service(
        self, name: str, scaling: Json, limit: int = 0, image: str = APP_IMAGE, service_annotations: Json | None = None
    ) -> None:
        """`scaling` has the Revision's autoscaling annotations, without their prefix."""
        annotations = {f"autoscaling.knative.dev/{key}": str(value) for key, value in scaling.items()}
        spec = {"containerConcurrency": limit, "containers": [{"image": image}]}
        service = {
            "apiVersion": "serving.knative.dev/v1",
            "kind": "Service",
            "metadata": {"name": name, "annotations": service_annotations or {}},
            "spec": {"template": {"metadata": {"annotations": annotations}, "spec": spec}},
        }
        self.call("POST", self.path(SERVING, "services"), service)

    def edit_service(self, name: str, patch: Json) -> None:
        self.call("PATCH", self.path(SERVING, f"services/{name}"), patch)

    def wait_ready(self, name: str) -> None:
        def is_current_and_ready() -> bool:
            service = self.call("GET", self.path(SERVING, f"services/{name}"))
            current = service.get("status", {}).get("observedGeneration") == service["metadata"]["generation"]
            return current and is_ready(service)

        wait_for(f"Service {name}", is_current_and_ready, every=0.2)

    def client(self, gateway: Address, service: str) -> Client:
        return Client(gateway, f"{service}.{self.name}.example.com")

    def gateways(self, count: int = 2) -> list[Address]:
        """Scales Tidegate, and returns the public listener of each pod."""
        self.call("PATCH", f"{TIDEGATE_DEPLOYMENT}/scale", {"spec": {"replicas": count}})

        def settled() -> list[Address] | None:
            pods = self.system_pods()
            serving = [pod for pod in pods if is_ready(pod) and "deletionTimestamp" not in pod["metadata"]]
            return [(pod["status"]["podIP"], 8080) for pod in serving] if len(pods) == len(serving) == count else None

        return wait_for("the gateways", settled, every=0.2, seconds=300)

    def system_pods(self) -> list[Json]:
        return list(self.call("GET", f"/api/v1/namespaces/{SYSTEM_NAMESPACE}/pods")["items"])

    def replace_gateways(self) -> None:
        """Rolls Tidegate's pods, and waits until only two new ones are left."""
        old = {pod["metadata"]["uid"] for pod in self.system_pods()}
        stamp = {"annotations": {"kubectl.kubernetes.io/restartedAt": str(time.time())}}
        self.call("PATCH", TIDEGATE_DEPLOYMENT, {"spec": {"template": {"metadata": stamp}}})

        def gone() -> bool:
            return not old & {pod["metadata"]["uid"] for pod in self.system_pods()}

        wait_for("the old gateways to go", gone, every=0.5, seconds=600)
        self.gateways()


def object_of(line: bytes) -> Json:
    event = json.loads(line)
    if event["type"] == "ERROR":
        raise RuntimeError(f"the watch failed: {event['object']['message']}")
    return dict(event["object"])


def is_ready(resource: Json) -> bool:
    conditions = resource.get("status", {}).get("conditions", [])
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)


def wait_for_earlier_pods(namespace: Namespace) -> None:
    """Waits until the pods and Deployments of earlier benchmarks are gone, because they would disturb this one."""
    terminating = namespace.call("GET", "/api/v1/namespaces?fieldSelector=status.phase=Terminating")["items"]
    names = [item["metadata"]["name"] for item in terminating]
    earlier = [Namespace(namespace.proxy, name) for name in names if name.startswith("bench-")]
    # Kubernetes deletes a namespace's pods first, and the rest only after half of their grace period.
    for old in earlier:
        old.call("DELETE", old.path(SERVING, "services"))
        old.call("DELETE", old.path("/apis/apps/v1", "deployments"))

    def gone() -> bool:
        kinds = [("/api/v1", "pods?limit=1"), ("/apis/apps/v1", "deployments?limit=1")]
        return not any(old.call("GET", old.path(*kind))["items"] for old in earlier for kind in kinds)

    if not gone():
        wait_for("the earlier bench- namespaces to be deleted", gone, every=0.5, seconds=900)
        time.sleep(2)


@contextmanager
def temporary_namespace() -> Iterator[Namespace]:
    """A namespace for one benchmark."""
    with subprocess.Popen(["kubectl", "proxy", "--port=0"], stdout=subprocess.PIPE, text=True) as proxy:
        try:
            assert proxy.stdout
            namespace = Namespace(("127.0.0.1", int(proxy.stdout.readline().rsplit(":", 1)[1])))
            wait_for_earlier_pods(namespace)
            created = namespace.call("POST", "/api/v1/namespaces", {"metadata": {"generateName": "bench-"}})
            namespace.name = created["metadata"]["name"]
            try:
                yield namespace
            finally:
                namespace.call("DELETE", f"/api/v1/namespaces/{namespace.name}")
        finally:
            proxy.terminate()
