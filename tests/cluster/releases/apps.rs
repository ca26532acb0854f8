//! Apps in each state that an upgrade can find them in, and what must hold for them afterwards.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::channel::oneshot;
use futures::{StreamExt, stream};
use http::Response;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::harness::{
    App, Ingress, Namespace, PlainApp, Pod, Reply, app_image, condition, eventually, open, request,
};

pub const DRAINING_REVISION: &str = "draining-00001";
/// The `containerConcurrency` of the Service `limited`.
pub const CONCURRENCY_LIMIT: u64 = 2;
/// So long that a recorded rollout is still under way whenever a test restores it.
const FIFTY_YEARS: &str = "438000h";

/// A POST to the Service `draining`, which runs until [`Self::finish`] is called.
pub struct LongRequest {
    stop: oneshot::Sender<()>,
    response: Response<Incoming>,
}

impl LongRequest {
    async fn start(namespace: &Namespace, gateway: &Pod) -> Self {
        let (stop, stopped) = oneshot::channel();
        let dots = stream::repeat(".").then(async |dot| {
            sleep(Duration::from_millis(500)).await;
            dot
        });
        let chunks = dots.take_until(stopped).chain(stream::iter(["end"]));
        let body = StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk.into())))).boxed_unsync();
        let post = request("POST", &namespace.host("draining"), "/echo").body(body).unwrap();
        Self { stop, response: open(gateway.address(), post).await.unwrap() }
    }

    /// Ends the request, which the app must have echoed to its end.
    pub async fn finish(self) {
        drop(self.stop);
        let reply = Reply::read(self.response).await;
        assert!(reply.status == 200 && reply.text().ends_with(".end"), "{reply:?}");
    }
}

fn named(name: &str, mut app: App) -> App {
    app.0["metadata"]["name"] = name.into();
    app
}

/// It uses many fields of a pod, so that a change to how any of them is rendered shows.
fn limited() -> App {
    let mut app = App::new()
        .scaling("min-scale", "2")
        .scaling("max-scale", "2")
        .annotation("example.com/note", "copied to the pod")
        .spec("containerConcurrency", CONCURRENCY_LIMIT)
        .spec("volumes", json!([{"name": "scratch", "emptyDir": {}}]))
        .env("COLOUR", "red")
        .container("ports", json!([{"containerPort": 8080}]))
        .container("volumeMounts", json!([{"name": "scratch", "mountPath": "/scratch"}]))
        .container("resources", json!({"requests": {"cpu": "0.01"}, "limits": {"memory": "128Mi"}}))
        .container(
            "readinessProbe",
            json!({"httpGet": {"path": "/ready"}, "timeoutSeconds": 10, "periodSeconds": 1}),
        )
        .container("livenessProbe", json!({"httpGet": {"path": "/ready"}, "timeoutSeconds": 10}));
    let sidecar =
        json!({"name": "sidecar", "image": app_image(), "env": [{"name": "PORT", "value": "8081"}]});
    app.0["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap().push(sidecar);
    named("limited", app)
}

/// Deploys the apps. Returns one open request for each gateway, which keeps the pod of [`DRAINING_REVISION`] alive.
pub async fn deploy_all<const N: usize>(namespace: &Namespace, gateways: [&Pod; N]) -> [LongRequest; N] {
    let one_pod = App::awake().scaling("max-scale", "1");
    let rolling = named("rolling", one_pod.clone())
        .annotation("serving.knative.dev/progress-deadline", FIFTY_YEARS)
        .service_annotation("serving.knative.dev/rollout-duration", FIFTY_YEARS);
    let draining = named("draining", one_pod.clone()).spec("timeoutSeconds", 600);
    let reserved =
        named("reserved", App::asleep()).annotation("knative.aliyun.com/reserve-instance", "enable");
    let wiki =
        PlainApp::deployment("wiki").with_scale_target().annotation("autoscaling.knative.dev/min-scale", "1");
    let ingress = Ingress::to(&namespace.custom_host("wiki"), "wiki");
    namespace.apply(format!("{wiki}{ingress}")).await;
    let (stopped, asleep) = (named("stopped", one_pod), named("asleep", App::asleep()));
    let apps = [limited(), rolling.clone(), draining.clone(), reserved, stopped, asleep];
    namespace.apply(String::from_iter(apps.iter().map(App::to_string))).await;
    for app in &apps {
        namespace.wait_ready(&format!("ksvc/{}", app.0["metadata"]["name"].as_str().unwrap())).await;
    }

    let requests =
        futures::future::join_all(gateways.map(|gateway| LongRequest::start(namespace, gateway))).await;
    namespace.apply(format!("{}{}", rolling.env("VERSION", "2"), draining.env("VERSION", "2"))).await;
    namespace.kubectl("annotate ksvc/stopped serving.knative.dev/stopped=true").await.assert_success();
    namespace.wait_for("ksvc/rolling", is_rolling_out).await;
    namespace.wait_condition("revision/reserved-00001", "ReserveReady", "True").await;
    namespace.wait_responder(namespace.gateway, &namespace.custom_host("wiki"), "/", "wiki").await;
    eventually("the drain to begin, and the stopped app's pod to go", async || {
        let is_marked =
            draining_pod(namespace).await?["metadata"]["annotations"]["tidegate.dev/draining"].is_string();
        let stopped = namespace.object("pods -l serving.knative.dev/service=stopped").await;
        (is_marked && stopped["items"] == json!([])).then_some(())
    })
    .await;
    requests.try_into().ok().unwrap()
}

pub async fn draining_pod(namespace: &Namespace) -> Option<Value> {
    namespace.object(&format!("pods -l serving.knative.dev/revision={DRAINING_REVISION}")).await["items"]
        .get(0)
        .cloned()
}

fn is_rolling_out(service: &Value) -> bool {
    let targets = service["status"]["traffic"].as_array().map_or(0, Vec::len);
    condition(service, "Ready")["reason"] == "RolloutInProgress" && targets == 2
}

/// What an upgrade must not change, by object. It leaves out the pods that [`assert_unaffected`] ends and starts.
pub async fn invariants(namespace: &Namespace) -> BTreeMap<String, Value> {
    let list = namespace.object("ksvc,cfg,rev,rt,deployments,replicasets,pods").await;
    let mut invariants = BTreeMap::new();
    for object in list["items"].as_array().unwrap() {
        let (kind, meta, status) = (object["kind"].as_str().unwrap(), &object["metadata"], &object["status"]);
        let revision = &meta["labels"]["serving.knative.dev/revision"];
        let kept = match kind {
            "Pod" if revision == DRAINING_REVISION || revision == "asleep-00001" => continue,
            "Pod" => {
                let containers = status["containerStatuses"].as_array().unwrap().iter();
                let restarts = Vec::from_iter(containers.map(|container| &container["restartCount"]));
                json!({"restarts": restarts, "deleted": meta["deletionTimestamp"]})
            }
            "Deployment" | "ReplicaSet" => object["spec"]["template"].clone(),
            _ => json!({"generation": meta["generation"], "spec": object["spec"], "url": status["url"]}),
        };
        invariants.insert(format!("{kind} {} {}", meta["name"], meta["uid"]), kept);
    }
    invariants
}

/// Asserts that the drain ends, that every other app is in its old state, and that nothing in `before` has changed.
/// The caller must have finished every [`LongRequest`].
pub async fn assert_unaffected(namespace: &Namespace, before: &BTreeMap<String, Value>) {
    eventually("the drained pod to go", async || draining_pod(namespace).await.is_none().then_some(())).await;
    assert_eq!(namespace.object("deployment/asleep-00001-deployment").await["spec"]["replicas"], 0);
    for (service, revision) in
        [("asleep", "asleep-00001"), ("draining", "draining-00002"), ("limited", "limited-00001")]
    {
        assert_eq!(namespace.get(service, "/").await.json()["env"]["K_REVISION"], revision);
    }
    assert_eq!(namespace.get("stopped", "/").await.header("tidegate-reason"), Some("Stopped"));
    namespace.wait_responder(namespace.gateway, &namespace.custom_host("wiki"), "/", "wiki").await;
    let rolling = namespace.object("ksvc/rolling").await;
    // The new Revision has 1%, or one step more if the record is older than half a year.
    let old_share = rolling["status"]["traffic"][0]["percent"].as_u64();
    assert!(is_rolling_out(&rolling) && old_share >= Some(98), "{:#}", rolling["status"]);

    let after = invariants(namespace).await;
    let created = Vec::from_iter(after.keys().filter(|object| !before.contains_key(*object)));
    let gone = Vec::from_iter(before.keys().filter(|object| !after.contains_key(*object)));
    assert!(created.is_empty() && gone.is_empty(), "created: {created:#?}\ngone: {gone:#?}");
    for (object, kept) in before {
        assert_eq!(after[object], *kept, "{object} changed");
    }
}
