//! A calm cluster with two gateways, and short ways to ask about it. A broken invariant fails the test.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

pub use serde_json::{Value, json};
use tidegate_api::Settings;
pub use tidegate_api::{Key, Kind, keys};
use tidegate_proto::EndpointId;
pub use tidegate_simulator::{App, Call, Image, Outcome, Replica, RequestId, World, millis, secs};

pub struct TestCluster(World);

pub fn key(name: &str) -> Key {
    name.split_once('/')
        .map_or_else(|| Key::new("default", name), |(namespace, name)| Key::new(namespace, name))
}

/// A request to the public host of a Route or a tag.
pub fn call(name: &str) -> Call {
    Call::to(format!("{name}.default.test"))
}

pub fn inside(host: &str) -> Call {
    Call { internal: true, ..Call::to(host) }
}

pub fn settings(mut document: Value) -> Settings {
    document["domain"] = "test".into();
    Settings::from_document(document.as_object().unwrap()).unwrap()
}

/// The manifest of one of Knative's kinds.
pub fn manifest(kind: Kind, name: &str, spec: Value) -> Value {
    let Key { namespace, name } = key(name);
    let metadata = json!({"name": name, "namespace": kind.is_namespaced().then_some(namespace)});
    json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata, "spec": spec})
}

impl TestCluster {
    pub fn new() -> Self {
        Self::with(2, json!({}))
    }

    pub fn with(gateways: u32, document: Value) -> Self {
        let mut cluster = Self(World::new(1, settings(document)));
        cluster.tracing = true;
        for _ in 0..gateways {
            cluster.add_replica();
        }
        cluster.advance(secs(2));
        cluster
    }

    pub fn advance(&mut self, time: Duration) {
        self.run_for(time).unwrap();
    }

    /// Runs until `done` holds, and returns how long that took. Fails the test after `limit`.
    #[track_caller]
    pub fn wait(&mut self, limit: Duration, done: impl Fn(&World) -> bool) -> Duration {
        let start = self.now();
        assert!(self.run_until(limit, done).unwrap(), "it did not happen within {limit:?}");
        self.now() - start
    }

    /// Applies a manifest, and runs for two seconds so that it takes effect.
    #[track_caller]
    pub fn submit(&mut self, manifest: &Value) {
        self.apply(manifest).unwrap();
        self.advance(secs(2));
    }

    #[track_caller]
    pub fn deploy(&mut self, app: &App) {
        self.submit(&app.0);
        let metadata = &app.0["metadata"];
        let name =
            format!("{}/{}", metadata["namespace"].as_str().unwrap(), metadata["name"].as_str().unwrap());
        assert_eq!(self.condition(Kind::Service, &name, "Ready"), "True");
    }

    /// Deploys a Service, and waits until its first Revision has no pods.
    pub fn deploy_asleep(&mut self, app: &App) {
        self.deploy(app);
        self.advance(secs(10));
        assert_eq!(self.count(&format!("{}-00001", app.0["metadata"]["name"].as_str().unwrap())), 0);
    }

    #[track_caller]
    pub fn annotate(&mut self, kind: Kind, name: &str, annotation: &str, value: &str) {
        self.edit(kind, &key(name), |object| object["metadata"]["annotations"][annotation] = value.into())
            .unwrap();
        self.advance(secs(2));
    }

    pub fn object(&self, kind: Kind, name: &str) -> Value {
        self.get(kind, &key(name))
    }

    pub fn status(&self, kind: Kind, name: &str) -> Value {
        self.object(kind, name)["status"].take()
    }

    pub fn names(&self, kind: Kind) -> Vec<String> {
        self.list(kind).into_iter().map(|key| key.name).collect()
    }

    /// A condition's status and reason, as in `False NotOwned`. It must be about the present spec.
    #[track_caller]
    pub fn condition(&self, kind: Kind, name: &str, condition: &str) -> String {
        let object = self.object(kind, name);
        assert_eq!(object["status"]["observedGeneration"], object["metadata"]["generation"]);
        let found = object["status"]["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|found| found["type"] == condition);
        let words = ["status", "reason"].into_iter().filter_map(|field| found?[field].as_str());
        Vec::from_iter(words).join(" ")
    }

    /// A Revision's replicas.
    pub fn count(&self, revision: &str) -> u32 {
        self.replicas(&key(revision))
    }

    pub fn wait_for_count(&mut self, revision: &str, count: u32, limit: Duration) -> Duration {
        self.wait(limit, |world| world.replicas(&key(revision)) == count)
    }

    pub fn pod_ids(&self, revision: &str) -> Vec<EndpointId> {
        self.pods(&key(revision)).iter().map(|pod| pod.record.id.clone()).collect()
    }

    #[track_caller]
    pub fn outcome(&mut self, request: RequestId) -> Outcome {
        self.wait(secs(1000), |world| world.requests()[request].outcome.is_some());
        self.requests()[request].outcome.unwrap()
    }

    /// How long a request was held.
    pub fn held(&self, request: RequestId) -> Duration {
        let request = &self.requests()[request];
        request.forwarded.as_ref().unwrap().0 - request.arrived
    }

    /// The Revision that answers a call, or the gateway's reason for answering itself.
    pub fn fetch(&mut self, call: Call) -> String {
        let gateway = *self.ready_gateways().last().unwrap();
        let request = self.send(gateway, call);
        match self.outcome(request) {
            Outcome::Refused(reason) => reason.into(),
            _ => self.requests()[request].pool.as_ref().unwrap().as_str().rsplit('/').next().unwrap().into(),
        }
    }

    /// How every gateway splits a call, as in `a-00001=90 a-00002=10`.
    #[track_caller]
    pub fn split(&self, call: &Call) -> String {
        let rules = Vec::from_iter(self.ready_gateways().into_iter().map(|gateway| self.rule(gateway, call)));
        assert!(rules.iter().all(|rule| *rule == rules[0]), "the gateways differ: {rules:?}");
        let targets = rules[0].iter().flat_map(|rule| &rule.split);
        let shares = targets
            .map(|target| format!("{}={}", target.pool.as_str().rsplit('/').next().unwrap(), target.weight));
        Vec::from_iter(shares).join(" ")
    }

    /// Sends the same call `count` times, to the gateways in turn.
    pub fn burst(&mut self, count: usize, call: &Call) -> Vec<RequestId> {
        let gateways = self.ready_gateways();
        (0..count).map(|at| self.send(gateways[at % gateways.len()], call.clone())).collect()
    }

    #[track_caller]
    pub fn all_served(&mut self) {
        for request in 0..self.requests().len() {
            assert_eq!(self.outcome(request), Outcome::Served, "request {request}");
        }
    }
}

impl Deref for TestCluster {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl DerefMut for TestCluster {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.0
    }
}
