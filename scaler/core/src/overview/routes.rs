//! The routes that a gateway serves, with their objects, faults and requests. This is the JSON of `tidegate routes` and
//! `tidegate why URL`.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidegate_api::{Kind, Object};
use tidegate_proto::{HostListing, Inspection, InspectionResult, OwnAnswer, RouteId, SampleRequest};

use super::traffic::RecentRequests;
use super::{faults, sources};
use crate::engine::{Reconciler, Store, Task, View};
use crate::recent_counts::RecentCounts;
use crate::routing::acme;

/// Which routes to describe.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RouteQuery {
    /// Those of the objects with these UIDs, or else all.
    pub uids: Option<BTreeSet<String>>,
    /// A request to explain. Only the routes for its host are then described.
    pub request: Option<SampleRequest>,
}

/// The routes of one gateway at one instant.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Routes {
    /// When they were listed.
    pub at: Timestamp,
    /// Whether the leader has listed them. Only it counts requests and knows every fault.
    pub from_leader: bool,
    /// What would happen to the query's request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// By namespace and name.
    pub routes: Vec<ServedRoute>,
    /// If the query names no UIDs, all requests in each of the last 60 seconds, including those that met no rule.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<u32>,
    /// Faults that belong to no route, such as files that `tidegate run` has refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// What is served from one object.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ServedRoute {
    /// The object's kind. `Service` is a Knative Service, and the other is `KubernetesService`.
    pub kind: String,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The value of `route` in the metrics and the access log.
    pub id: String,
    /// It has none if a fault keeps it out of the table, or if it is a canary.
    pub hosts: Vec<ServedHost>,
    /// The names that it asks for but has no rule for. They are listed only if it has a fault or no host.
    pub missing_hosts: Vec<String>,
    /// Whether it is a canary Ingress, whose back ends are in the rules of its main Ingress.
    pub canary: bool,
    /// What is wrong with it, in sentences.
    pub faults: Vec<String>,
}

/// One host of a route.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ServedHost {
    /// Its name, certificate and rules.
    #[serde(flatten)]
    pub listing: HostListing,
    /// The requests of each of the last 60 seconds over all gateways, oldest first; empty if there were none.
    pub requests: Vec<u32>,
    /// The 5xx answers in that time.
    pub errors: u32,
}

/// What would happen to a request. With neither field, it meets the rule of an object that the query does not name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Verdict {
    /// The route whose rule it meets, with only that host and that rule.
    pub matched: Option<ServedRoute>,
    /// Why it meets none.
    pub refusal: Option<OwnAnswer>,
}

/// What only the leader knows about routes.
#[derive(Clone, Copy)]
pub(crate) struct RouteData<'a> {
    pub requests: &'a RecentRequests,
    /// The warnings of each task's last run.
    pub warnings: &'a BTreeMap<Task, Vec<String>>,
}

impl RouteQuery {
    /// Asks for the routes of the objects with these UIDs, or for all.
    pub fn new(uids: Option<BTreeSet<String>>, request: Option<SampleRequest>) -> Self {
        Self { uids, request }
    }

    fn includes(&self, object: &Object) -> bool {
        self.uids.as_ref().is_none_or(|uids| object.meta().uid.as_ref().is_some_and(|uid| uids.contains(uid)))
    }

    fn host(&self) -> Option<String> {
        let request = self.request.as_ref()?;
        let header = request.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("host"));
        let authority = header.map(|(_, value)| value.as_str()).or(request.url.split(['/', '?']).nth(2))?;
        Some(tidegate_plugin::without_port(authority).0.trim_end_matches('.').to_ascii_lowercase())
    }
}

impl Routes {
    /// Adds the answer to the same query for other UIDs.
    pub fn merge(&mut self, mut other: Self) {
        self.routes.append(&mut other.routes);
        self.routes.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        if self.verdict.as_ref().is_none_or(|verdict| verdict.matched.is_none()) {
            self.verdict = other.verdict;
        }
        (self.at, self.from_leader) = (other.at, other.from_leader);
    }
}

/// The question for the gateway that a query needs.
pub(crate) fn inspection(store: &Store, query: &RouteQuery) -> Inspection {
    let included = sources::all(store).filter(|(_, object)| query.includes(object));
    Inspection::new(included.map(|(id, _)| id).collect(), query.request.clone())
}

/// Adds to the gateway's answer what the scaler knows.
pub(crate) fn routes(
    store: &Store,
    leader: Option<RouteData>,
    query: &RouteQuery,
    InspectionResult { hosts, matched, refusal, .. }: InspectionResult,
    now: Timestamp,
) -> Routes {
    let mut by_route = BTreeMap::<_, Vec<_>>::new();
    for (id, host) in hosts {
        by_route.entry(id).or_default().push(host);
    }
    let (describer, wanted_host) = (Describer { store, leader, now }, query.host());
    let mut routes = Routes { at: now, from_leader: leader.is_some(), ..Routes::default() };
    // ACME's challenges have no object, and so no owner to hide them for. Nor has the route of an object that was just
    // deleted, which a viewer of some objects must not see.
    let mut matched_route = matched
        .clone()
        .filter(|(id, _)| query.uids.is_none() || *id == acme::route_id(id.namespace()))
        .map(|(id, host)| describer.without_object(&id, vec![host]));
    for (id, object) in sources::all(store) {
        if let Some((_, host)) = matched.as_ref().filter(|(matched, _)| *matched == id) {
            matched_route =
                query.includes(object).then(|| describer.describe(&id, object, vec![host.clone()]));
        }
        if !query.includes(object) {
            continue;
        }
        let hosts = by_route.remove(&id).unwrap_or_default();
        let view = View::new(store, now);
        let asks_for = |host: &String| sources::hosts(&view, object).iter().any(|name| covers(name, host));
        if hosts.is_empty() && wanted_host.as_ref().is_some_and(|host| !asks_for(host)) {
            continue;
        }
        let mut route = describer.describe(&id, object, hosts);
        if let Some(host) = &wanted_host
            && route.hosts.is_empty()
            && route.faults.is_empty()
            && !route.canary
        {
            route.faults.push(sources::why_unserved(&view, object, host));
        }
        if !route.hosts.is_empty()
            || route.canary
            || !route.faults.is_empty() && object.kind() != Kind::KubeService
        {
            routes.routes.push(route);
        }
    }
    routes.routes.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    routes.verdict = query.request.is_some().then_some(Verdict { matched: matched_route, refusal });
    if let Some(leader) = leader.filter(|_| query.uids.is_none() && query.request.is_none()) {
        routes.requests = RecentCounts::sum(leader.requests.of_all_hosts(), now).0;
    }
    routes
}

struct Describer<'a> {
    store: &'a Store,
    leader: Option<RouteData<'a>>,
    now: Timestamp,
}

impl Describer<'_> {
    fn describe(&self, id: &RouteId, object: &Object, hosts: Vec<HostListing>) -> ServedRoute {
        let (kind, key, view) = (object.kind(), object.key(), View::new(self.store, self.now));
        let mut faults = faults::all(&view, object, &hosts);
        let reconcilers = Reconciler::for_kind(if kind == Kind::Service { Kind::Route } else { kind });
        for reconciler in reconcilers {
            let warnings = self.leader.and_then(|leader| leader.warnings.get(&(*reconciler, key.clone())));
            faults.extend(warnings.into_iter().flatten().cloned());
        }
        let mut seen = BTreeSet::new();
        faults.retain(|fault| !fault.is_empty() && seen.insert(fault.clone()));
        let mut missing_hosts = Vec::new();
        if hosts.is_empty() || !faults.is_empty() {
            let served = BTreeSet::from_iter(hosts.iter().map(|listing| &listing.host));
            missing_hosts
                .extend(sources::hosts(&view, object).into_iter().filter(|name| !served.contains(name)));
        }
        ServedRoute {
            kind: if kind == Kind::KubeService { "KubernetesService" } else { kind.name() }.into(),
            name: key.name,
            missing_hosts,
            canary: hosts.is_empty() && sources::is_canary(&view, object),
            faults,
            ..self.without_object(id, hosts)
        }
    }

    fn without_object(&self, id: &RouteId, hosts: Vec<HostListing>) -> ServedRoute {
        let with_requests = |listing: HostListing| {
            let names = listing.aliases.iter().chain([&listing.host]);
            let counts = names.filter_map(|name| self.leader?.requests.of_host(id, name));
            let (requests, errors) = RecentCounts::sum(counts, self.now);
            ServedHost { listing, requests, errors }
        };
        ServedRoute {
            namespace: id.namespace().into(),
            id: id.to_string(),
            hosts: hosts.into_iter().map(with_requests).collect(),
            ..ServedRoute::default()
        }
    }
}

/// An object for every host is left out, since it would be named for any URL.
fn covers(name: &str, host: &str) -> bool {
    name == host || name.strip_prefix('*').is_some_and(|suffix| !suffix.is_empty() && host.ends_with(suffix))
}
