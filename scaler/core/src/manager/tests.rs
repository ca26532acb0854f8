//! How much work the engine does for one change, and when it acts by the clock alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use jiff::Timestamp;
use serde_json::{Value, json};
use tidegate_api::{Key, Kind, Object, Settings};
use tidegate_plugin::{BuildContext, ConfigError, Phase, Plugin, PluginType, Registry};
use tidegate_proto::{Filter, PoolId, Route, Update};

use super::config::Config;
use super::engine::{BULK_TASKS_PER_STEP, Engine, MAX_BACKLOG_AGE};
use crate::engine::{Store, View};
use crate::model::{GatewayId, Message, Observation, Scale, Workload};

const MANY: usize = 20 * BULK_TASKS_PER_STEP;
const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": "ns"}, "spec": spec})
}

fn service(port: u16) -> Value {
    object("v1", "Service", "app", json!({"ports": [{"name": "http", "port": port}]}))
}

/// Every other one has a certificate, which makes the rest redirect to HTTPS.
fn ingress(number: usize) -> Value {
    let backend = json!({"service": {"name": "app", "port": {"name": "http"}}});
    let path = json!({"path": format!("/{number}"), "pathType": "Prefix", "backend": backend});
    let tls = Vec::from_iter(number.is_multiple_of(2).then(|| json!({"hosts": ["one.test"]})));
    let spec = json!({"rules": [{"host": "one.test", "http": {"paths": [path]}}], "tls": tls});
    object("networking.k8s.io/v1", "Ingress", &format!("i{number:04}"), spec)
}

fn gateway(attached_routes: usize) -> Value {
    let spec = json!({"gatewayClassName": "tidegate", "listeners": [{"name": "http", "port": 80, "protocol": "HTTP"}]});
    let mut gateway = object("gateway.networking.k8s.io/v1", "Gateway", "web", spec);
    gateway["status"] = json!({"listeners": [{"name": "http", "attachedRoutes": attached_routes}]});
    gateway
}

fn http_route(number: usize) -> Value {
    let rule = json!({"matches": [{"path": {"value": format!("/{number}")}}], "backendRefs": [{"name": "app", "port": 80}]});
    let spec = json!({"parentRefs": [{"name": "web"}], "rules": [rule]});
    object("gateway.networking.k8s.io/v1", "HTTPRoute", &format!("r{number:04}"), spec)
}

fn observe(engine: &mut Engine, object: Value) {
    engine.observe(Observation::Object(Object::from_json(object).unwrap()), NOW);
}

/// The update of each step, until no task is left over.
fn settle(engine: &mut Engine) -> Vec<Option<Update>> {
    let mut updates = vec![engine.step(NOW).update];
    while engine.next_step().is_some_and(|due| due <= NOW) {
        updates.push(engine.step(NOW).update);
    }
    updates
}

/// A leader with these objects, whose gateway has them all.
fn serving(objects: impl Iterator<Item = Value>) -> Engine {
    let gateway = GatewayId("a".into());
    let mut engine = Engine::new(Config { gateway: gateway.clone(), internal_service: None, alone: true });
    let mut claim = object(
        "networking.internal.knative.dev/v1alpha1",
        "ClusterDomainClaim",
        "one.test",
        json!({"namespace": "ns"}),
    );
    claim["metadata"] = json!({"name": "one.test"});
    for object in objects.chain([claim, service(80)]) {
        observe(&mut engine, object);
    }
    for observation in [
        Observation::Gateways([(gateway, true)].into()),
        Observation::Leading(Some(Timestamp::MAX)),
        Observation::Synced,
    ] {
        engine.observe(observation, NOW);
    }
    engine.receive(Message::GatewayConnected, NOW);
    let first = settle(&mut engine).into_iter().flatten().next().unwrap();
    assert!(first.complete && first.routes.len() >= MANY, "the first table is whole");
    engine
}

#[test]
fn adding_an_ingress_recompiles_no_other_on_its_host() {
    let mut engine = serving((0..MANY).map(ingress));
    for number in [MANY, MANY + 1] {
        // `tidegate run` observes its settings again at each edit.
        engine.observe(Observation::Settings(Default::default()), NOW);
        observe(&mut engine, ingress(number));
        let [Some(update)] = &settle(&mut engine)[..] else { panic!("it took more than one step") };
        assert_eq!(update.routes.len(), 1);
    }
}

#[test]
fn adding_a_route_recompiles_no_other_of_its_gateway() {
    let mut engine = serving((0..MANY).map(http_route).chain([gateway(MANY)]));
    observe(&mut engine, http_route(MANY));
    observe(&mut engine, gateway(MANY + 1));
    let [Some(update)] = &settle(&mut engine)[..] else { panic!("it took more than one step") };
    assert_eq!(update.routes.len(), 1);
}

#[test]
fn an_ingress_waits_briefly_for_the_route_of_a_new_knative_service() {
    let mut engine = serving((0..MANY).map(ingress));
    let mut new = object(
        "serving.knative.dev/v1",
        "Service",
        "new",
        json!({"template": {"spec": {"containers": [{"image": "app"}]}}}),
    );
    new["metadata"]["creationTimestamp"] = json!(NOW);
    let mut to_new = ingress(MANY);
    to_new["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["name"] = json!("new");
    observe(&mut engine, new);
    observe(&mut engine, to_new);

    // Nothing here stores the engine's writes, so the Route never comes.
    let mut routes_and_warnings_at = |second| {
        let step = engine.step(Timestamp::from_second(second).unwrap());
        let warnings = step.notices.into_iter().filter(|event| event.reason == "BackendMissing");
        (
            step.update.map_or(0, |update| update.routes.len()),
            Vec::from_iter(warnings.map(|event| event.message)),
        )
    };
    assert_eq!(routes_and_warnings_at(4), (0, vec![]));
    let why = "Knative Service ns/new has no Revision to serve from yet. Its status says why.";
    assert_eq!(routes_and_warnings_at(5), (1, vec![why.to_owned()]));
}

fn plugin(name: &str, type_: &str, config: Value) -> Value {
    object("tidegate.dev/v1", "Plugin", name, json!({"type": type_, "config": config}))
}

fn with_plugins(mut object: Value, names: &str) -> Value {
    object["metadata"]["annotations"] = json!({"tidegate.dev/plugins": names});
    object
}

/// The type of each filter of a route's first rule.
fn filter_types(route: &Option<Route>) -> Vec<&str> {
    let filters = route.as_ref().unwrap().hosts[0].rules[0].filters.iter();
    filters
        .map(|filter| match filter {
            Filter::Plugin(spec) => spec.type_name.as_str(),
            other => panic!("{other:?} was sent as it is"),
        })
        .collect()
}

#[test]
fn a_plugin_recompiles_only_the_routes_that_name_it_and_its_status_none() {
    let mut engine = serving((0..MANY).map(ingress).chain([with_plugins(ingress(MANY), "small")]));
    let mut small = plugin("small", "body-limit", json!({"maxSize": 1}));
    observe(&mut engine, small.clone());
    let [Some(update)] = &settle(&mut engine)[..] else { panic!("it took more than one step") };
    assert_eq!(Vec::from_iter(update.routes.values().map(filter_types)), [["redirect", "body-limit"]]);

    let mut engine =
        serving((0..MANY).map(|number| with_plugins(ingress(number), "small")).chain([small.clone()]));
    small["status"] = json!({"observedGeneration": 1});
    observe(&mut engine, small);
    assert_eq!(settle(&mut engine), [None]);
}

#[test]
fn a_plugin_is_validated_once_however_many_routes_name_it() {
    struct Counting(Arc<AtomicUsize>);

    impl PluginType for Counting {
        const NAME: &str = "counting";
        const PHASE: Phase = Phase::Transform;
        type Config = Value;

        fn validate(&self, _: &Value) -> Result<(), ConfigError> {
            self.0.fetch_add(1, Ordering::Relaxed);
            Ok(())
        }

        fn build(&self, _: Value, _: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
            unreachable!("only a gateway builds plugins")
        }
    }

    let routes = (0..MANY).map(|number| with_plugins(ingress(number), "own"));
    let mut engine = serving(routes.chain([plugin("own", "counting", json!({}))]));
    let calls = Arc::new(AtomicUsize::new(0));
    let settings =
        Settings::default().with_plugin_types(Registry::default().register(Counting(calls.clone())));
    engine.observe(Observation::Settings(settings.into()), NOW);
    let update = settle(&mut engine).into_iter().flatten().next().unwrap();
    assert_eq!(update.routes.len(), MANY);
    assert!(update.routes.values().all(|route| filter_types(route) == ["redirect", "counting"]));
    assert_eq!(calls.load(Ordering::Relaxed), 1);
}

#[test]
fn a_plugin_may_reach_local_addresses_only_outside_a_cluster() {
    for internal_service in [None, Some(Key::new("system", "tidegate-internal"))] {
        let mut store = Store::new(crate::indexer::indexes_for);
        store.internal_service.clone_from(&internal_service);
        let auth =
            Object::from_json(plugin("auth", "forward-auth", json!({"url": "http://id.test"}))).unwrap();
        store.set(auth.kind(), &auth.key(), Some(auth.clone()));
        let filter = crate::routing::plugins::filter(&View::new(&store, NOW), &auth.key());
        let Ok(Filter::Plugin(spec)) = filter else { panic!("{filter:?}") };
        assert_eq!(spec.may_be_local, internal_service.is_none());
    }
}

#[test]
fn a_plugins_config_counts_toward_the_size_limit_also_as_a_default() {
    let large = plugin("large", "headers", json!({"request": {"remove": vec!["x".repeat(100); 2000]}}));
    for (annotation, defaults) in [("large", ""), ("", "ns/large")] {
        let mut engine = serving((0..MANY).map(ingress).chain([large.clone()]));
        let document = json!({"default-plugins": defaults});
        let settings = Settings::from_document(document.as_object().unwrap()).unwrap();
        for number in 0..MANY {
            engine.observe(
                Observation::ObjectGone(Kind::Ingress, Key::new("ns", format!("i{number:04}"))),
                NOW,
            );
        }
        engine.observe(Observation::Settings(settings.into()), NOW);
        settle(&mut engine);
        for (copies, expected) in [(10, "headers"), (100, "deny-all")] {
            let mut wide = with_plugins(ingress(1), annotation);
            let paths = &mut wide["spec"]["rules"][0]["http"]["paths"];
            *paths = vec![paths[0].clone(); copies].into();
            observe(&mut engine, wide);
            let update = settle(&mut engine).into_iter().flatten().next().unwrap();
            assert_eq!(Vec::from_iter(update.routes.values().map(filter_types)), [[expected]]);
        }
    }
}

#[test]
fn a_pool_changes_at_once_while_the_routes_of_a_large_change_wait_for_each_other() {
    let mut engine = serving((0..MANY).map(ingress));
    observe(&mut engine, service(81));
    let first = engine.step(NOW).update.unwrap();
    assert!(first.routes.is_empty() && first.pools.values().all(Option::is_some));

    observe(&mut engine, object("serving.knative.dev/v1", "Revision", "nap", json!({})));
    let workload = Workload { scale: Some(Scale::default()), ..Workload::default() };
    engine.observe(Observation::Workload(Key::new("ns", "nap"), Some(workload)), NOW);
    let second = engine.step(NOW).update.unwrap();
    assert!(second.routes.is_empty() && second.pools.contains_key(&PoolId::new("revision/ns/nap")));

    let last = settle(&mut engine).into_iter().flatten().next().unwrap();
    assert_eq!(last.routes.len(), MANY);
    assert_eq!(last.pools.get(&PoolId::new("service/ns/app:80")), Some(&None));
}

#[test]
fn a_step_plans_one_large_ingress_at_most() {
    let mut engine = serving((0..MANY).map(ingress));
    for number in [MANY, MANY + 1, MANY + 2] {
        let mut large = ingress(number);
        large["metadata"]["annotations"] = json!({"nginx.ingress.kubernetes.io/use-regex": "true"});
        let paths = &mut large["spec"]["rules"][0]["http"]["paths"];
        *paths = vec![paths[0].clone(); 100].into();
        observe(&mut engine, large);
    }
    let first_update = settle(&mut engine).iter().position(Option::is_some);
    assert_eq!(first_update, Some(2));
}

#[test]
fn endless_changes_cannot_keep_routes_from_the_gateway() {
    let mut engine = serving((0..MANY).map(ingress));
    let seconds = (0..=MAX_BACKLOG_AGE.as_secs()).find(|&second| {
        observe(&mut engine, service(81 + second as u16));
        let now = Timestamp::from_second(second.cast_signed()).unwrap();
        engine.step(now).update.is_some_and(|update| update.routes.len() == MANY)
    });
    assert_eq!(seconds, Some(MAX_BACKLOG_AGE.as_secs()));
}

#[test]
fn a_scaler_that_does_not_lead_closes_and_opens_on_time_across_a_clock_change() {
    let time = |text: &str| text.parse::<Timestamp>().unwrap();
    let object = |kind: &str, annotations, status| {
        let labels = json!({"serving.knative.dev/service": "shop"});
        let metadata =
            json!({"name": "shop", "namespace": "ns", "labels": labels, "annotations": annotations});
        let json = json!({"apiVersion": "serving.knative.dev/v1", "kind": kind, "metadata": metadata, "status": status});
        Observation::Object(Object::from_json(json).unwrap())
    };
    let served = json!({"url": "http://shop.example", "traffic": [{"revisionName": "shop", "percent": 100}]});
    let mut now = time("2027-10-29T12:00:00Z");
    let mut engine =
        Engine::new(Config { gateway: GatewayId("a".into()), alone: true, internal_service: None });
    for observation in [
        object("Service", json!({"tidegate.dev/open-hours": "Mon-Fri 08:00-18:00 Europe/Berlin"}), json!({})),
        object("Route", json!({}), served),
        object("Revision", json!({}), json!({})),
        Observation::Synced,
    ] {
        engine.observe(observation, now);
    }
    engine.receive(Message::GatewayConnected, now);

    let monday = time("2027-11-01T07:00:00Z");
    let mut changes = Vec::new();
    while now <= monday {
        let routes = engine.step(now).update.into_iter().flat_map(|update| update.routes.into_values());
        let stops = routes.map(|route| route.unwrap().hosts[0].rules[0].stop.clone());
        changes.extend(stops.map(|stop| (now, stop.map(|stop| stop.reopens.unwrap().at))));
        now = engine.next_step().unwrap();
    }
    let closes = (time("2027-10-29T16:00:00Z"), Some(monday.into()));
    assert_eq!(changes, [(time("2027-10-29T12:00:00Z"), None), closes, (monday, None)]);
}
