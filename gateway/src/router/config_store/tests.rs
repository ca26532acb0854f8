//! The table that updates produce, against a matcher that simply looks at every rule.

use std::collections::BTreeMap;
use std::sync::Weak;
use std::time::Duration;

use pingora_http::RequestHeader;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use tidegate_plugin::{Refusal, Registry, RequestState, Services, Subrequest, SubrequestResponse, chain};
use tidegate_proto::{
    self as proto, Filter, Hold, Match, PathMatch, Pool, PoolId, Route, Target, TextMatch, Timeouts,
    Unusable, VirtualHost,
};

use super::*;
use crate::http::codec::ReceivedRequest;
use crate::router::SubrequestSender;

const NAMES: &[&str] = &["a.test", "b.test", "x.a.test", "*.test", "*.a.test", "*"];
const HOSTS: &[&str] = &["a.test", "x.a.test", "y.a.test", "z.y.a.test", "c.test", "test"];
const PATHS: &[&str] = &["/", "/a", "/a/", "/ab", "/a/b", "/b"];
const HEADERS: &[(&str, &str)] = &[("Tag", "blue"), ("Tag", "green"), ("other", "blue")];
const LISTENERS: &[Listener] = &[Listener::Public, Listener::Internal, Listener::Own(1)];

struct Fixture {
    store: ConfigStore,
    table: ArcSwap<Table>,
}

enum NoSubrequests {}

impl SubrequestSender for NoSubrequests {
    fn send(self: Arc<Self>, _: Arc<Rule>, _: Subrequest) -> SubrequestResponse {
        match *self {}
    }
}

impl Fixture {
    fn new() -> Self {
        let builder =
            RuleBuilder::new(Registry::default(), Services::default(), Weak::<NoSubrequests>::new());
        Self { store: ConfigStore::new(Activator::new(), builder), table: ArcSwap::default() }
    }

    fn apply(&mut self, update: Update) {
        self.store.apply(update, &self.table);
    }

    fn set_route(&mut self, route: Option<Route>) {
        self.apply(Update { routes: [(RouteId::new("route"), route)].into(), ..Update::default() });
    }

    fn set_pool(&mut self, name: &str, pool: Option<Pool>) {
        self.apply(Update { pools: [(PoolId::new(name), pool)].into(), ..Update::default() });
    }

    fn find(
        &self,
        listener: Listener,
        host: &str,
        path: &str,
        headers: &[(&str, &str)],
    ) -> Option<Arc<Rule>> {
        let mut request = RequestHeader::build("GET", format!("{path}?q=/a").as_bytes(), None).unwrap();
        for (name, value) in headers {
            request.append_header(name.to_uppercase(), *value).unwrap();
        }
        self.table.load().find(listener, host, &ReceivedRequest::new(request)).cloned()
    }
}

fn rule(when: Match, pool: &str) -> proto::Rule {
    proto::Rule { when, split: vec![Target { pool: PoolId::new(pool), weight: 1 }], ..proto::Rule::default() }
}

fn route(rules: Vec<proto::Rule>) -> Route {
    Route {
        hosts: vec![VirtualHost { listener: Listener::Public, names: vec!["a.test".into()], rules }],
        ..Route::default()
    }
}

fn pool() -> Pool {
    Pool {
        labels: Default::default(),
        protocol: Default::default(),
        timeouts: Timeouts { total: Duration::MAX, response_start: None, idle: None },
        hold: Hold { max_held: 1, timeout: Duration::MAX },
        state: Default::default(),
        endpoints: Vec::new(),
        starting: 0,
        contended: false,
        broken: None,
    }
}

fn updates() -> impl Strategy<Value = Update> {
    let path = prop::option::of(prop_oneof![
        select(PATHS).prop_map(|path| PathMatch::Exact(path.into())),
        select(PATHS).prop_map(|path| PathMatch::Prefix(path.into())),
    ]);
    let exactly = |(name, value): (&str, &str)| (name.to_owned(), TextMatch::Exact(value.into()));
    let headers = prop::collection::vec(select(HEADERS).prop_map(exactly), 0..3);
    let query = prop::collection::vec(select(&[("q", "/a"), ("q", "/b")]).prop_map(exactly), 0..2);
    let method = prop::option::weighted(0.3, select(&["GET", "PUT"]).prop_map(String::from));
    let rule = (path, method, headers, query, 0..1000).prop_map(|(path, method, headers, query, pool)| {
        rule(Match { path, method, headers, query, section: None }, &format!("pool-{pool}"))
    });
    let names = prop::collection::vec(select(NAMES).prop_map(String::from), 0..3);
    let host = (select(LISTENERS), names, prop::collection::vec(rule, 0..4))
        .prop_map(|(listener, names, rules)| VirtualHost { listener, names, rules });
    let route = (prop::collection::vec(host, 0..4), 0..2_i64);
    let route = prop::option::weighted(
        0.8,
        route.prop_map(|(hosts, created)| Route { hosts, created, ..Route::default() }),
    );
    let routes = prop::collection::btree_map(select(&["x", "y", "z"]).prop_map(RouteId::new), route, 0..3);
    (routes, prop::bool::weighted(0.15)).prop_map(|(routes, complete)| Update {
        routes,
        complete,
        ..Update::default()
    })
}

/// How well a rule fits, or `None`. It compares paths segment by segment.
fn naive_fit(when: &Match, path: &str, headers: &[(&str, &str)]) -> Option<impl Ord + Copy + use<>> {
    let segments =
        |path: &str| path.split('/').filter(|part| !part.is_empty()).map(String::from).collect::<Vec<_>>();
    let (exact, depth) = match &when.path {
        None => (false, 0),
        Some(PathMatch::Exact(exact)) => (exact == path).then_some((true, 0))?,
        Some(PathMatch::Prefix(prefix)) => {
            segments(path).starts_with(&segments(prefix)).then_some((false, segments(prefix).len() + 1))?
        }
        Some(other) => unreachable!("{other:?}"),
    };
    let all_among = |wanted: &[(String, TextMatch)], sent: &[(&str, &str)]| {
        wanted.iter().all(|(name, value)| {
            sent.iter().any(|(sent_name, sent_value)| {
                sent_name == name && TextMatch::Exact((*sent_value).into()) == *value
            })
        })
    };
    let fits = all_among(&when.headers, headers)
        && all_among(&when.query, &[("q", "/a")])
        && when.method.iter().all(|method| method == "GET");
    fits.then_some((exact, depth, when.method.is_some(), when.headers.len(), when.query.len()))
}

/// How many of a host's labels a name spells out, if it covers the host. An exact name counts for one more.
fn naive_closeness(listener: Listener, name: &str, host: &str) -> Option<usize> {
    let [name, host] = [name, host].map(|text| text.rsplit('.').collect::<Vec<_>>());
    let Some((&"*", fixed)) = name.split_last() else { return (name == host).then_some(name.len() + 1) };
    let spare = host.strip_prefix(fixed)?.len();
    (fixed.is_empty() || spare == 1 || spare > 1 && matches!(listener, Listener::Own(_)))
        .then_some(fixed.len())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_series_of_updates_matches_like_a_naive_search(
        updates in prop::collection::vec(updates(), 1..6),
        headers in prop::collection::vec(select(HEADERS), 0..3),
    ) {
        let (mut fixture, mut routes) = (Fixture::new(), BTreeMap::new());
        for update in updates {
            if update.complete {
                routes.clear();
            }
            routes.extend(update.routes.clone());
            fixture.apply(update);

            let mut oldest_first: Vec<_> = routes.values().flatten().collect();
            oldest_first.sort_by_key(|route| route.created);
            let virtual_hosts: Vec<_> = oldest_first.iter().flat_map(|route| &route.hosts).collect();
            for (&listener, &host) in LISTENERS.iter().flat_map(|l| HOSTS.iter().map(move |host| (l, host))) {
                let mut offered = Vec::new();
                for virtual_host in virtual_hosts.iter().filter(|virtual_host| virtual_host.listener == listener) {
                    let covering = virtual_host.names.iter().filter_map(|name| naive_closeness(listener, name, host));
                    offered.extend(covering.flat_map(|closeness| virtual_host.rules.iter().map(move |rule| (closeness, rule))));
                }
                let closest = offered.iter().map(|(closeness, _)| *closeness).max();
                offered.retain(|(closeness, _)| Some(*closeness) == closest || matches!(listener, Listener::Own(_)));
                for path in PATHS {
                    let fits = offered.iter().filter_map(|&(closeness, rule)| Some(((closeness, naive_fit(&rule.when, path, &headers)?), rule)));
                    let expected = fits.rev().max_by_key(|(fit, _)| *fit).map(|(_, rule)| rule);
                    let found = fixture.find(listener, host, path, &headers);
                    prop_assert_eq!(found.as_ref().map(|rule| &rule.source), expected, "{} {}", host, path);
                }
            }
        }

        fixture.apply(Update { complete: true, ..Update::default() });
        let ConfigStore { routes, by_name, pools, .. } = &fixture.store;
        prop_assert!(routes.is_empty() && by_name.is_empty() && pools.is_empty());
    }
}

#[test]
fn a_rule_keeps_its_plugins_until_it_changes() {
    let mut fixture = Fixture::new();
    let main = rule(Match::default(), "one");
    let other = rule(Match { path: Some(PathMatch::Exact("/other".into())), ..Match::default() }, "two");
    let mut main_after = |rules| {
        fixture.set_route(Some(route(rules)));
        fixture.find(Listener::Public, "a.test", "/", &[]).unwrap()
    };
    let first = main_after(vec![main.clone()]);
    assert!(Arc::ptr_eq(&first, &main_after(vec![other, main])));
    assert!(!Arc::ptr_eq(&first, &main_after(vec![rule(Match::default(), "two")])));
}

#[test]
fn a_plugin_of_an_unknown_type_closes_its_rule() {
    let mut fixture = Fixture::new();
    // The registry of the fixture is empty.
    let guarded = proto::Rule { filters: vec![Filter::RequireHttps], ..rule(Match::default(), "one") };
    fixture.set_route(Some(route(vec![guarded])));
    let rule = fixture.find(Listener::Public, "a.test", "/", &[]).unwrap();
    let request = RequestHeader::build("GET", b"/", None).unwrap();
    let decided =
        futures::executor::block_on(chain::decide(&rule.plugins, &request, &mut RequestState::default()));
    assert_eq!(decided.err(), Some(Refusal::unusable(Unusable::Invalid).into()));
}

#[test]
fn a_rule_sees_its_pool_come_and_go() {
    let mut fixture = Fixture::new();
    fixture.set_route(Some(route(vec![rule(Match::default(), "one")])));
    let rule = fixture.find(Listener::Public, "a.test", "/", &[]).unwrap();
    for present in [true, false, true] {
        fixture.set_pool("one", present.then(pool));
        assert_eq!(rule.pools[0].metrics.load().is_some(), present);
    }
}

fn path_matches() -> impl Strategy<Value = Option<PathMatch>> {
    let pattern = r"(\(\?i\))?\^?(/|[abB]|[ab][?*]|\.|\([abB]/\)|\(a\|bb\)|\[Aa\]|\[ab\]|%?é|\|){1,6}\$?";
    prop::option::weighted(
        0.95,
        prop_oneof![
            "/[abB/]{0,4}".prop_map(PathMatch::Exact),
            "/[abB/]{0,4}".prop_map(PathMatch::Prefix),
            "/[abB/]{0,4}".prop_map(PathMatch::Start),
            ("/[abB/]{0,4}", 1..9_usize).prop_map(|(start, rank)| PathMatch::StartAnyCase(start, rank)),
            (pattern, 1..9_usize).prop_map(|(pattern, rank)| PathMatch::Pattern(pattern, rank)),
        ],
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_index_of_a_host_changes_no_match(
        matches in prop::collection::vec(path_matches(), 8..24),
        paths in prop::collection::vec("/([aAbB/]|%C3%A9|%C3%89){0,7}", 40),
    ) {
        let rules = matches.into_iter().map(|path| rule(Match { path, ..Match::default() }, "app")).collect();
        let host = VirtualHost { listener: Listener::Public, names: vec!["a.test".into()], rules };
        let mut fixture = Fixture::new();
        fixture.set_route(Some(Route { hosts: vec![host], ..Route::default() }));
        let matched = |fixture: &Fixture| -> Vec<_> {
            let find = |path: &String| fixture.find(Listener::Public, "a.test", path, &[]);
            paths.iter().map(|path| find(path).as_ref().map(Arc::as_ptr)).collect()
        };
        let without_index = matched(&fixture);
        fixture.store.take_background_job().unwrap()();
        prop_assert_eq!(matched(&fixture), without_index);
    }
}
