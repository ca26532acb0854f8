//! A namespace for one test, deleted when the test ends.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

use http::Request;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::{OnceCell, RwLock, RwLockReadGuard, RwLockWriteGuard, Semaphore, SemaphorePermit};
use tokio::time::{sleep, timeout};

use super::cluster::{command, wait_webhook};
use super::{
    Body, DEADLINE, DOMAIN, Output, Reply, app_image, body, gateway_address, kubectl, kubectl_with, open,
    request,
};

/// A test that changes Tidegate's installation takes this lock for writing, and every other test for reading.
static INSTALLATION: RwLock<()> = RwLock::const_new(());
/// All tests begin at once, and this bounds how many namespaces are in use. They mostly wait, so it exceeds the cores.
static TURNS: Semaphore = Semaphore::const_new(5);
/// A writer that waits for the lock holds up every later reader. So writers let all readers queue first, and the tests
/// that can share the installation run together instead of in small batches between the others.
const READERS_HEAD_START: Duration = Duration::from_secs(5);
static WEBHOOK_READY: OnceCell<()> = OnceCell::const_new();

enum InstallationLock {
    Shared(RwLockReadGuard<'static, ()>, SemaphorePermit<'static>),
    Exclusive(RwLockWriteGuard<'static, ()>),
    /// The test's first namespace holds it.
    Borrowed,
}

pub struct Namespace {
    pub name: String,
    /// The public listener as it was when the test began.
    pub gateway: SocketAddr,
    lock: InstallationLock,
}

/// A Service that runs the test app.
pub fn service(name: &str) -> Value {
    json!({
        "apiVersion": "serving.knative.dev/v1",
        "kind": "Service",
        "metadata": {"name": name},
        "spec": {"template": {"spec": {"containers": [{"image": app_image()}]}}},
    })
}

/// An object's condition of this type, or null.
pub fn condition(object: &Value, type_: &str) -> Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).cloned().unwrap_or_default()
}

impl Namespace {
    pub async fn new(prefix: &str) -> Self {
        let lock = InstallationLock::Shared(INSTALLATION.read().await, TURNS.acquire().await.unwrap());
        Self::create(prefix, lock).await
    }

    /// For a test that changes the installation. No other test runs meanwhile, and this one must restore it with
    /// [`super::deploy_tidegate`].
    pub async fn exclusive(prefix: &str) -> Self {
        sleep(READERS_HEAD_START).await;
        Self::create(prefix, InstallationLock::Exclusive(INSTALLATION.write().await)).await
    }

    /// A further namespace for the same test. Taking the lock a second time would deadlock behind a waiting writer.
    pub async fn sibling(&self, prefix: &str) -> Self {
        Self::create(prefix, InstallationLock::Borrowed).await
    }

    async fn create(prefix: &str, lock: InstallationLock) -> Self {
        WEBHOOK_READY.get_or_init(wait_webhook).await;
        let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"generateName": format!("{prefix}-")}});
        let name = kubectl_with("create -f - -o jsonpath={.metadata.name}", manifest).await.text();
        Self { name, gateway: gateway_address().await, lock }
    }

    /// Runs `kubectl` in this namespace, with arguments that are split at spaces.
    pub async fn kubectl(&self, arguments: &str) -> Output {
        self.kubectl_with(arguments, "").await
    }

    pub async fn kubectl_with(&self, arguments: &str, input: impl Display) -> Output {
        kubectl_with(&format!("-n {} {arguments}", self.name), input).await
    }

    /// Applies YAML or JSON, which must be accepted.
    pub async fn apply(&self, manifest: impl Display) {
        self.kubectl_with("apply -f -", manifest).await.assert_success();
    }

    /// An object such as `ksvc/shop`, or a list such as `pods -l app=shop`.
    pub async fn object(&self, name: &str) -> Value {
        self.kubectl(&format!("get {name} -o json")).await.json()
    }

    /// Watches an object such as `revision/shop-00001`, which need not exist yet, until it is as wanted.
    pub async fn wait_for(&self, object: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let (kind, name) = object.split_once('/').unwrap();
        let arguments = format!(
            r#"-n {} get {kind} --field-selector metadata.name={name} --watch -o jsonpath={{@}}{{"\n"}}"#,
            self.name
        );
        let mut watch = command("kubectl", &arguments).spawn().unwrap();
        let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
        let mut last = Value::Null;
        let seen = timeout(DEADLINE, async {
            while let Some(line) = lines.next_line().await.unwrap() {
                last = serde_json::from_str(&line).unwrap();
                if is_wanted(&last) {
                    return;
                }
            }
            panic!("the watch on {object} ended: {:?}", watch.wait_with_output().await);
        });
        assert!(seen.await.is_ok(), "timed out waiting for {object}, whose status is {:#}", last["status"]);
        last
    }

    /// Waits until a condition of the object's present generation has `status`, and returns the condition.
    pub async fn wait_condition(&self, object: &str, type_: &str, status: &str) -> Value {
        let is_current =
            |object: &Value| object["status"]["observedGeneration"] == object["metadata"]["generation"];
        condition(
            &self
                .wait_for(object, |object| is_current(object) && condition(object, type_)["status"] == status)
                .await,
            type_,
        )
    }

    pub async fn wait_ready(&self, object: &str) {
        self.wait_condition(object, "Ready", "True").await;
    }

    /// The public host of a Service, or of a tag written as `tag-service`.
    pub fn host(&self, service: &str) -> String {
        format!("{service}.{}.{DOMAIN}", self.name)
    }

    /// A GET through the gateway. The future borrows nothing, so it can be spawned.
    pub fn get(&self, service: &str, path: &str) -> impl Future<Output = Reply> + use<> {
        self.send(request("GET", &self.host(service), path).body(body("")).unwrap())
    }

    /// Steady POST load through the gateways' Kubernetes Service.
    pub fn load(&self, service: &str, path: &str, clients: usize) -> super::Load {
        super::Load::start(self.gateway, &self.host(service), path, clients)
    }

    /// Sets an autoscaling annotation on a live Revision.
    pub async fn set_scaling(&self, revision: &str, key: &str, count: u32) {
        self.kubectl(&format!("annotate --overwrite {revision} autoscaling.knative.dev/{key}={count}"))
            .await
            .assert_success();
    }

    pub fn send(&self, request: Request<Body>) -> impl Future<Output = Reply> + use<> {
        let address = self.gateway;
        async move { Reply::read(open(address, request).await.unwrap()).await }
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let run = |arguments: String| command("kubectl", &arguments).into_std().output();
        if std::thread::panicking()
            && let Ok(state) = run(format!("-n {} get ksvc,revisions,pods,events", self.name))
        {
            eprintln!("{}", String::from_utf8_lossy(&state.stdout));
        }
        let _ = run(format!("delete namespace {} --wait=false", self.name));
    }
}
