//! The engine on a made-up clock, where every figure can be exact.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tidegate_api::{Key, Object};
use tidegate_proto::{
    Caller, Callers, EndpointId, HostListing, InspectionResult, PoolReport, Report, RouteId, SampleRequest,
};

use super::routes::{RouteQuery, routes};
use super::types::{AppRevision, Query, State};
use crate::engine::Store;
use crate::manager::{Config, Engine};
use crate::model::{
    Fault, FaultKind, GatewayId, Instance, Message, Observation, Phase, Scale, Workload, pool_id,
};
use crate::revision::{ColdStart, Ending, RecentTraffic};

/// A leader with one Revision, whose writes go nowhere.
struct Fixture {
    engine: Engine,
    clock: Duration,
    applied: u64,
    ended: Vec<ColdStart>,
}

fn key() -> Key {
    Key::new("ns", "shop")
}

fn caller(path: &str) -> Caller {
    Caller { method: "GET".into(), path: path.into(), agent: "curl".into(), client: "192.0.2.7".into() }
}

fn pod(phase: Phase, scheduled: bool, running: bool) -> Instance {
    Instance {
        id: EndpointId::new("pod"),
        name: "pod".into(),
        created: Timestamp::UNIX_EPOCH,
        address: "192.0.2.1:80".parse().ok(),
        phase,
        scheduled,
        running,
        draining: None,
        fault: None,
        doze: None,
        size: Default::default(),
    }
}

fn laps(start: &ColdStart) -> Vec<(&str, f64)> {
    start.phases.iter().map(|lap| (lap.phase.as_str(), lap.seconds)).collect()
}

impl Fixture {
    fn new(replicas: u32, instances: &[Instance]) -> Self {
        let gateway = GatewayId("a".into());
        let engine = Engine::new(Config { gateway: gateway.clone(), internal_service: None, alone: true });
        let mut fixture = Self { engine, clock: Duration::ZERO, applied: 0, ended: Vec::new() };
        let object = |kind: &str, status| {
            let labels = json!({"serving.knative.dev/routingState": "active"});
            let metadata = json!({"name": "shop", "namespace": "ns", "uid": kind, "labels": labels});
            let json = json!({"apiVersion": "serving.knative.dev/v1", "kind": kind, "metadata": metadata, "status": status});
            Observation::Object(Object::from_json(json).unwrap())
        };
        let ready = json!([{"type": "Ready", "status": "True"}]);
        fixture.observe(object("Route", json!({"traffic": [{"revisionName": "shop", "percent": 100}]})));
        fixture.observe(object(
            "Revision",
            json!({"annotations": {"tidegate.dev/verified": "true"}, "conditions": ready}),
        ));
        fixture.scale(replicas, instances);
        fixture.engine.receive(Message::GatewayConnected, fixture.now());
        fixture.observe(Observation::Gateways([(gateway, true)].into()));
        fixture.observe(Observation::Leading(Some(Timestamp::MAX)));
        fixture.observe(Observation::Synced);
        fixture
    }

    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_hours(1000) + self.clock
    }

    fn at(&mut self, millis: u64) -> &mut Self {
        self.clock = Duration::from_millis(millis);
        self
    }

    fn step(&mut self) {
        let output = self.engine.step(self.now());
        assert!(output.panicked.is_empty());
        self.applied = output.update.map_or(self.applied, |update| update.version);
        self.ended.extend(output.cold_starts.into_iter().map(|(_, start)| start));
    }

    fn observe(&mut self, observation: Observation) {
        self.engine.observe(observation, self.now());
        self.step();
    }

    fn scale(&mut self, replicas: u32, instances: &[Instance]) {
        let scale = Some(Scale { replicas, version: replicas.to_string() });
        let workload = Workload { scale, instances: instances.to_vec(), ..Workload::default() };
        self.observe(Observation::Workload(key(), Some(workload)));
    }

    fn report(&mut self, held: u32, waited: u64, first_answer: Option<u64>) {
        let first_answer = first_answer.map(Duration::from_millis);
        let callers =
            Some(Box::new(Callers { waking: Some(caller("/cart")), first_answer, ..Callers::default() }));
        let pool =
            PoolReport { held, oldest_held: Duration::from_millis(waited), callers, ..PoolReport::default() };
        let pools = [(pool_id(&key()), pool)].into();
        let report =
            Report { applied: self.applied, clock: self.clock, second: None, pools, ..Report::default() };
        self.engine.receive(Message::Report(report), self.now());
        self.step();
    }

    fn revision(&self) -> AppRevision {
        self.engine.overview(&Query::default(), self.now()).unwrap().apps.remove(0).revisions.remove(0)
    }
}

#[test]
fn a_wake_gives_one_record_with_its_trigger_and_every_phase() {
    let mut fixture = Fixture::new(0, &[]);
    fixture.at(10_005).report(1, 5, None);
    fixture.at(10_020).scale(1, &[]);
    fixture.at(10_030).scale(1, &[pod(Phase::Starting, false, false)]);
    assert_eq!(fixture.revision().cold_start.unwrap().ending, None);
    fixture.at(11_020).scale(1, &[pod(Phase::Starting, true, false)]);
    fixture.at(12_000).observe(Observation::ImagePulled(EndpointId::new("pod")));
    fixture.at(13_020).observe(Observation::ImagePulled(EndpointId::new("pod")));
    fixture.at(13_400).observe(Observation::ImagePulled(EndpointId::new("another app's")));
    fixture.at(13_520).scale(1, &[pod(Phase::Starting, true, true)]);
    fixture.at(16_520).scale(1, &[pod(Phase::Probed, true, true)]);
    fixture.at(17_000).report(0, 0, Some(16_770));
    for millis in [19_000, 21_000, 23_000] {
        fixture.at(millis).scale(1, &[pod(Phase::Ready, true, true)]);
    }

    let [start] = &fixture.ended[..] else { panic!("{:?}", fixture.ended) };
    assert_eq!(
        (start.trigger.as_str(), start.cause.as_str()),
        ("request", "GET /cart from 192.0.2.7 (curl)")
    );
    let expected = [
        ("scale_write", 0.02),
        ("scheduled", 1.0),
        ("image_pulled", 2.0),
        ("started", 0.5),
        ("ready", 3.0),
        ("first_byte", 0.25),
    ];
    assert_eq!((laps(start), start.ending), (expected.into(), Some(Ending::Ready)));
    let revision = fixture.revision();
    assert_eq!(
        (revision.state, revision.cold_starts.ready, revision.saved_pod_seconds),
        (State::Awake, 1, 10.02)
    );
}

#[test]
fn observations_out_of_order_make_no_phase_negative() {
    let mut fixture = Fixture::new(0, &[]);
    // Another scaler wrote the count, and found the pod ready first. The Event is late.
    fixture.at(1010).scale(1, &[]);
    fixture.at(1020).report(1, 20, None);
    fixture.at(1100).scale(1, &[pod(Phase::Starting, true, false)]);
    fixture.at(2050).report(0, 0, Some(2000));
    fixture.at(2100).scale(1, &[pod(Phase::Probed, true, false)]);
    fixture.at(2500).observe(Observation::ImagePulled(EndpointId::new("pod")));

    let start = fixture.revision().cold_start.unwrap();
    assert_eq!(start.trigger, "request");
    assert_eq!(Vec::from_iter(laps(&start).into_iter().map(|lap| lap.1)), [0.01, 0.09, 0.9, 0.0, 0.0, 0.0]);
}

#[test]
fn a_new_leader_makes_no_record_of_a_start_that_it_did_not_see_begin() {
    let mut fixture = Fixture::new(1, &[pod(Phase::Starting, true, true)]);
    fixture.at(500).report(1, 9000, None);
    for millis in [1000, 4000, 8000] {
        fixture.at(millis).scale(1, &[pod(Phase::Ready, true, true)]);
    }
    assert!(fixture.ended.is_empty() && fixture.revision().cold_start.is_none());
}

#[test]
fn a_query_for_uids_gets_those_apps_alone() {
    let fixture = Fixture::new(0, &[]);
    let count = |uids: &[&str]| {
        let query = Query { uids: Some(uids.iter().map(ToString::to_string).collect()) };
        fixture.engine.overview(&query, fixture.now()).unwrap().apps.len()
    };
    assert_eq!([count(&["Route"]), count(&["Revision", ""]), count(&[])], [1, 0, 0]);
}

#[test]
fn a_route_whose_object_was_just_deleted_is_hidden_from_a_viewer_of_some_objects() {
    let is_shown = |route: &str, uids| {
        let mut answer = InspectionResult::default();
        answer.matched = Some((RouteId::new(route), HostListing::default()));
        let query = RouteQuery::new(uids, Some(SampleRequest::default()));
        let routes = routes(&Store::new(|_| Vec::new()), None, &query, answer, Timestamp::UNIX_EPOCH);
        routes.verdict.unwrap().matched.is_some()
    };
    assert!(is_shown("ingress/other/shop", None));
    assert!(!is_shown("ingress/other/shop", Some(["own".into()].into())));
    assert!(is_shown("acme/other", Some(["own".into()].into())));
}

#[test]
fn one_off_callers_do_not_evict_a_poller() {
    let mut traffic = RecentTraffic::default();
    let time = |second| Timestamp::from_second(second).unwrap();
    traffic.record_caller(&caller("/healthz"), time(0));
    for second in 30..=300 {
        let path = if second % 30 == 0 { "/healthz".into() } else { format!("/item/{second}") };
        traffic.record_caller(&caller(&path), time(second));
    }
    let callers = traffic.callers(Duration::from_secs(60), time(300));
    assert_eq!(
        (callers[0].caller.path.as_str(), callers[0].interval()),
        ("/healthz", Some(Duration::from_secs(30)))
    );
    assert!(callers.len() <= 8);
}

#[test]
fn a_pod_that_keeps_crashing_beside_one_that_serves_is_named() {
    let fault = Fault { kind: FaultKind::BackOff, reason: "ExitCode3".into(), message: "It exited.".into() };
    let crashing = Instance {
        id: EndpointId::new("other"),
        name: "other".into(),
        fault: Some(fault),
        ..pod(Phase::Unready, true, false)
    };
    let revision = Fixture::new(2, &[pod(Phase::Ready, true, true), crashing]).revision();
    assert_eq!(revision.state, State::Awake);
    assert_eq!(revision.reasons.last().unwrap().text, "Its pod other is failing. It exited.");
}
