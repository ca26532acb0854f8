//! The table that updates produce, against a matcher that simply looks at every rule.

use std::collections::BTreeMap;
use std::time::Duration;

use pingora_http::RequestHeader;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use tidegate_proto::{self as proto, HeaderMatch, Hold, Match, PathMatch, Pool, Route, Target, Timeouts};

use super::*;

const HOSTS: &[&str] = &["a.test", "b.test", "c.test"];
const PATHS: &[&str] = &["/", "/a", "/a/", "/ab", "/a/b", "/b"];
const HEADERS: &[(&str, &str)] = &[("Tag", "blue"), ("Tag", "green"), ("other", "blue")];
const LISTENERS: &[Listener] = &[Listener::Public, Listener::Internal];

struct Fixture {
    directory: Directory,
    table: ArcSwap<Table>,
}

impl Fixture {
    fn new() -> Self {
        Self { directory: Directory::new(Activator::new()), table: ArcSwap::default() }
    }

    fn apply(&mut self, update: Update) {
        self.directory.apply(update, &self.table);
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
        self.table.load().find(listener, host, &request).cloned()
    }
}

fn rule(when: Match, pool: &str) -> proto::Rule {
    proto::Rule { when, split: vec![Target { pool: PoolId::new(pool), weight: 1 }], ..proto::Rule::default() }
}

fn route(rules: Vec<proto::Rule>) -> Route {
    Route { hosts: vec![VirtualHost { listener: Listener::Public, names: vec!["a.test".into()], rules }] }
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
    let header =
        select(HEADERS).prop_map(|(name, value)| HeaderMatch { name: name.into(), value: value.into() });
    let rule = (path, prop::collection::vec(header, 0..3), 0..1000)
        .prop_map(|(path, headers, pool)| rule(Match { path, headers }, &format!("pool-{pool}")));
    let names = prop::collection::vec(select(HOSTS).prop_map(String::from), 0..3);
    let host = (select(LISTENERS), names, prop::collection::vec(rule, 0..4))
        .prop_map(|(listener, names, rules)| VirtualHost { listener, names, rules });
    let route =
        prop::option::weighted(0.8, prop::collection::vec(host, 0..3).prop_map(|hosts| Route { hosts }));
    let routes = prop::collection::btree_map(select(&["x", "y", "z"]).prop_map(RouteId::new), route, 0..3);
    (routes, prop::bool::weighted(0.15)).prop_map(|(routes, complete)| Update {
        routes,
        complete,
        ..Update::default()
    })
}

/// How well a rule fits, or `None`. It compares paths segment by segment.
fn naive_fit(when: &Match, path: &str, headers: &[(&str, &str)]) -> Option<(bool, usize, usize)> {
    let segments =
        |path: &str| path.split('/').filter(|part| !part.is_empty()).map(String::from).collect::<Vec<_>>();
    let (exact, depth) = match &when.path {
        None => (false, 0),
        Some(PathMatch::Exact(exact)) => (exact == path).then_some((true, 0))?,
        Some(PathMatch::Prefix(prefix)) => {
            segments(path).starts_with(&segments(prefix)).then_some((false, segments(prefix).len()))?
        }
    };
    let sent = |wanted: &HeaderMatch| headers.contains(&(&wanted.name, &wanted.value));
    when.headers.iter().all(sent).then_some((exact, depth, when.headers.len()))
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

            let sites: Vec<_> = routes.values().flatten().flat_map(|route| &route.hosts).collect();
            for (&listener, &host) in LISTENERS.iter().flat_map(|l| HOSTS.iter().map(move |host| (l, host))) {
                let named = |site: &&&VirtualHost| site.listener == listener && site.names.contains(&host.into());
                for path in PATHS {
                    let rules = sites.iter().filter(named).flat_map(|site| &site.rules);
                    let fits = rules.filter_map(|rule| Some((naive_fit(&rule.when, path, &headers)?, rule)));
                    let expected = fits.rev().max_by_key(|(fit, _)| *fit).map(|(_, rule)| rule);
                    let found = fixture.find(listener, host, path, &headers);
                    prop_assert_eq!(found.as_ref().map(|rule| &rule.source), expected, "{} {}", host, path);
                }
            }
        }

        fixture.apply(Update { complete: true, ..Update::default() });
        let Directory { routes, owners, backends, uses, vacant, .. } = &fixture.directory;
        prop_assert_eq!(routes.len() + owners.len() + backends.len() + uses.len() + vacant.len(), 0);
    }
}

#[test]
fn a_rule_keeps_its_plugins_until_it_changes() {
    let mut fixture = Fixture::new();
    let main = rule(Match::default(), "one");
    let other = rule(Match { path: Some(PathMatch::Exact("/other".into())), headers: Vec::new() }, "two");
    let mut main_after = |rules| {
        fixture.set_route(Some(route(rules)));
        fixture.find(Listener::Public, "a.test", "/", &[]).unwrap()
    };
    let first = main_after(vec![main.clone()]);
    assert!(Arc::ptr_eq(&first, &main_after(vec![other, main])));
    assert!(!Arc::ptr_eq(&first, &main_after(vec![rule(Match::default(), "two")])));
}

#[test]
fn a_rule_follows_its_pool_whenever_that_comes_and_goes() {
    let mut fixture = Fixture::new();
    fixture.set_route(Some(route(vec![rule(Match::default(), "one")])));
    let rule = fixture.find(Listener::Public, "a.test", "/", &[]).unwrap();
    for present in [true, false, true] {
        fixture.set_pool("one", present.then(pool));
        assert_eq!(rule.backends[0].metrics.load().is_some(), present);
    }
}
