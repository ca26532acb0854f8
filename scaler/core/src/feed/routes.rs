//! Routes and DomainMappings as entries of the gateway's table.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::nginx::Policy;
use tidegate_api::{DomainMapping, Gate, Key, Revision, Route, Status, TrafficTarget};
use tidegate_proto::{
    self as proto, Filter, HeaderEdits, Listener, Match, PoolId, RouteId, Rule, Stop, Target, TextMatch,
    VirtualHost,
};

use super::{Feed, mapping_id, pool_id, route_id, services};
use crate::access::{self, Guards};
use crate::conditions::{INGRESS_READY, READY, Verdict};
use crate::objects::mapping::{DOMAIN_CLAIMED, Destination, certificate_source, destination};
use crate::objects::{Reporting, host_of, hosts, traffic};
use crate::view::View;
use crate::{backends, hours, revision};

const TAG_HEADER: &str = "Knative-Serving-Tag";
const DEFAULT_ROUTE_HEADER: &str = "Knative-Serving-Default-Route";

impl Feed {
    pub fn plan_route(&mut self, view: &View, key: &Key) {
        let id = route_id(key);
        self.applied.routed.remove(&id);
        let Some(route) = view.get::<Route>(key) else { return self.put_route(id, None) };
        let Some(splits) = Splits::of(view, route) else { return };
        let hosts = splits.hosts();
        if route.status.as_ref().is_some_and(|status| !status.traffic.is_empty()) {
            self.acknowledge(&id, &route.metadata, route.common());
        }
        self.put_route(id, (!hosts.is_empty()).then(|| proto::Route { hosts, ..Default::default() }));
    }

    pub fn plan_mapping(&mut self, view: &View, key: &Key) {
        let id = mapping_id(key);
        self.applied.routed.remove(&id);
        let mapping =
            view.get::<DomainMapping>(key).filter(|it| Verdict::stored(it.common(), DOMAIN_CLAIMED).is_ok());
        let own_pool = PoolId::new(id.as_str());
        let (rules, pool) =
            match mapping.and_then(|mapping| Some((mapping, destination(view, mapping).ok()?))) {
                None => (Vec::new(), None),
                Some((_, Destination::Route(route, tag))) => {
                    let Some(splits) = Splits::of(view, route) else { return };
                    (splits.rules(tag, Listener::Public), None)
                }
                Some((_, Destination::Scaled(service))) => {
                    let port = backends::ports(service).find(|port| port.port == 80);
                    (Vec::from_iter(port.map(|port| backends::of_port(view, service, port))), None)
                }
                Some((mapping, Destination::Address(address))) => {
                    let service = Key::new(&key.namespace, &mapping.spec.ref_.name);
                    (
                        vec![Rule::to(own_pool.clone())],
                        Some(services::pool(view, &service, [(address, "")].into())),
                    )
                }
            };
        self.put_pool(own_pool, pool);
        let Some(mapping) = mapping.filter(|_| !rules.is_empty()) else { return self.put_route(id, None) };
        self.acknowledge(&id, &mapping.metadata, mapping.common());
        let names = || vec![key.name.clone()];
        let public = VirtualHost {
            listener: Listener::Public,
            names: names(),
            rules: secured(view, &mapping.metadata, rules.clone()),
        };
        let inside = VirtualHost { listener: Listener::Internal, names: names(), rules };
        let hosts = [public]
            .into_iter()
            .chain((!hosts::is_cluster_name(view, &key.name)).then_some(inside))
            .collect();
        let certificate =
            certificate_source(mapping).map(|it| access::certificate(view, &it, Listener::Public, names()));
        self.put_route(
            id,
            Some(proto::Route { hosts, certificates: Vec::from_iter(certificate), ..Default::default() }),
        );
    }

    /// Lets the leader know, if it is waiting for the gateways to serve this version of an object.
    fn acknowledge(&mut self, id: &RouteId, meta: &ObjectMeta, status: Option<&Status>) {
        if Verdict::stored(status, INGRESS_READY).is_pending() {
            self.applied.routed.extend(meta.resource_version.clone().map(|version| (id.clone(), version)));
        }
    }
}

/// The rules of a Route or one of its tags, for other objects that lead to it. `None` is as for [`Splits::of`].
pub(crate) fn rules_of(view: &View, route: &Route, tag: Option<&str>) -> Option<Vec<Rule>> {
    Some(Splits::of(view, route)?.rules(tag, Listener::Public))
}

/// The rules behind a redirect to HTTPS, if their object asks for one.
fn secured(view: &View, meta: &ObjectMeta, mut rules: Vec<Rule>) -> Vec<Rule> {
    if view.settings().tls.redirects(meta) {
        rules.iter_mut().for_each(|rule| rule.filters.insert(0, Filter::RequireHttps));
    }
    rules
}

/// A Route's traffic, as it is to be served now.
struct Splits<'a> {
    view: &'a View<'a>,
    route: &'a Route,
    key: Key,
    traffic: Cow<'a, [TrafficTarget]>,
}

impl<'a> Splits<'a> {
    /// `None` while the Route names a Revision that our own watch has yet to deliver.
    fn of(view: &'a View<'a>, route: &'a Route) -> Option<Self> {
        let key = Key::of(&route.metadata);
        let traffic = match route.status.as_ref().filter(|status| !status.traffic.is_empty()) {
            Some(status) => Cow::Borrowed(status.traffic.as_slice()),
            None => Cow::Owned(traffic::expected(view, route).unwrap_or_default()),
        };
        let mut names = traffic.iter().filter_map(|target| target.revision_name.as_ref());
        let known = names.all(|name| view.beside::<Revision>(&key, name).is_some());
        (known || Verdict::stored(route.common(), READY).is_failed()).then_some(Self {
            view,
            route,
            key,
            traffic,
        })
    }

    fn hosts(&self) -> Vec<VirtualHost> {
        let main = self.route.status.iter().map(|status| (None, &status.url));
        let tags = self.tagged().map(|target| (target.tag.as_deref(), &target.url));
        let mut hosts = Vec::new();
        for (tag, url) in main.chain(tags) {
            let rules = self.rules(tag, Listener::Internal);
            let Some(host) = url.as_deref().map(host_of).filter(|_| !rules.is_empty()) else { continue };
            let network = &self.view.settings().network;
            let short = format!("{}.{}", network.tagged_name(&self.key.name, tag), self.key.namespace);
            let mut inside = Vec::new();
            if hosts::has_cluster_name(self.view, &self.key, tag) {
                inside = vec![format!("{short}.svc"), short, hosts::cluster_host(network, &self.key, tag)];
            }
            if !self.is_cluster_local(host) {
                inside.push(host.to_owned());
                let public = secured(self.view, &self.route.metadata, self.rules(tag, Listener::Public));
                hosts.push(VirtualHost {
                    listener: Listener::Public,
                    names: vec![host.to_owned()],
                    rules: public,
                });
            }
            hosts.push(VirtualHost { listener: Listener::Internal, names: inside, rules });
        }
        hosts
    }

    /// One target for each tag.
    fn tagged(&self) -> impl Iterator<Item = &TrafficTarget> {
        self.traffic
            .chunk_by(|a, b| a.tag == b.tag)
            .flat_map(|same| same.first())
            .filter(|it| it.tag.is_some())
    }

    /// By its form alone, so that a gateway whose settings lag never makes it public.
    fn is_cluster_local(&self, host: &str) -> bool {
        host.split_once('.')
            .is_some_and(|(_, rest)| rest.starts_with(&format!("{}.svc.", self.key.namespace)))
    }

    /// The rules of the main host, or of a tag's.
    fn rules(&self, tag: Option<&str>, listener: Listener) -> Vec<Rule> {
        let service = hours::service_of(self.view, &self.route.metadata);
        let mut rules = match service.filter(|service| hours::is_off(self.view, service)) {
            Some(service) => vec![self.while_stopped(service)],
            None => self.while_open(tag, listener),
        };
        let app = service.unwrap_or(&self.route.metadata);
        let (sleep, guards) = (hours::sleep(self.view, app), Guards::of(self.view, app, &Policy::of(app)));
        for rule in &mut rules {
            if let Some(stop) = self.stop_of(&rule.split) {
                (rule.stop, rule.split) = (Some(stop), Vec::new());
            }
            rule.sleep.clone_from(&sleep);
            rule.filters.splice(..0, guards.by_address.iter().chain(&guards.by_identity).cloned());
        }
        rules
    }

    /// The `stop-revision` serves if it can, and else the stop page.
    fn while_stopped(&self, service: &ObjectMeta) -> Rule {
        let can_serve = |revision: &&Revision| {
            !revision::is_stopped(self.view, revision)
                && !Verdict::stored(revision.common(), READY).is_failed()
        };
        match hours::stop_revision(self.view, service).filter(can_serve) {
            Some(revision) => Rule::to(pool_id(&Key::of(&revision.metadata))),
            None => Rule { stop: Some(hours::stop(self.view, service)), ..Rule::default() },
        }
    }

    /// The stop page of a split that leads to stopped Revisions, which it does only if it has no others.
    fn stop_of(&self, split: &[Target]) -> Option<Stop> {
        let names = self.traffic.iter().filter_map(|target| target.revision_name.as_ref());
        let mut keys = names.map(|name| Key::new(&self.key.namespace, name));
        let first = &split.first()?.pool;
        let revision = self.view.get::<Revision>(&keys.find(|key| pool_id(key) == *first)?)?;
        let app = hours::service_of(self.view, &revision.metadata).unwrap_or(&self.route.metadata);
        revision::is_stopped(self.view, revision).then(|| hours::stop(self.view, app))
    }

    fn while_open(&self, tag: Option<&str>, listener: Listener) -> Vec<Rule> {
        if self.traffic.is_empty() {
            return Vec::new();
        }
        let by_header = self.view.settings().features.allows(Gate::TagHeaderBasedRouting);
        let header = |name: &str, value: &str| Vec::from_iter(by_header.then(|| (name.into(), value.into())));
        let edits = |remove, set| {
            let edits = HeaderEdits { remove, set, add: Vec::new() };
            Vec::from_iter((edits != HeaderEdits::default()).then_some(Filter::RequestHeaders(edits)))
        };
        let shares = || self.traffic.iter().map(|it| (it, it.percent.unwrap_or(0).clamp(0, 100) as u32));
        let tagged = |tag: &str| Rule {
            filters: edits(vec![DEFAULT_ROUTE_HEADER.into()], header(TAG_HEADER, tag)),
            // During a rollout a tag stands for several Revisions.
            split: self.split(
                shares()
                    .filter(|(it, _)| it.tag.as_deref() == Some(tag))
                    .map(|(it, share)| (it, share.max(1))),
            ),
            ..Rule::default()
        };
        if let Some(tag) = tag {
            return vec![tagged(tag)];
        }
        // The header must not open a cluster-local tag to the outside.
        let offered = |target: &TrafficTarget| {
            let public = target.url.as_deref().is_some_and(|url| !self.is_cluster_local(host_of(url)));
            public || listener == Listener::Internal
        };
        let tags = self.tagged().filter(|it| by_header && offered(it)).filter_map(|it| it.tag.as_deref());
        let mut rules: Vec<_> = tags
            .map(|tag| {
                let headers = vec![(TAG_HEADER.into(), TextMatch::Exact(tag.into()))];
                Rule { when: Match { headers, ..Match::default() }, ..tagged(tag) }
            })
            .collect();
        rules.push(Rule {
            filters: edits(Vec::new(), header(DEFAULT_ROUTE_HEADER, "true")),
            split: self.split(shares()),
            ..Rule::default()
        });
        rules
    }

    /// Stopped Revisions leave their share to the others, if there are any.
    fn split<'t>(&self, shares: impl Iterator<Item = (&'t TrafficTarget, u32)>) -> Vec<Target> {
        let mut weights = BTreeMap::<Key, u32>::new();
        for (target, weight) in shares.filter(|(_, weight)| *weight > 0) {
            let name = target.revision_name.as_deref().unwrap_or_default();
            *weights.entry(Key::new(&self.key.namespace, name)).or_default() += weight;
        }
        let stopped =
            |key: &Key| self.view.get::<Revision>(key).is_some_and(|it| revision::is_stopped(self.view, it));
        if !weights.keys().all(stopped) {
            weights.retain(|key, _| !stopped(key));
        }
        weights.into_iter().map(|(key, weight)| Target { pool: pool_id(&key), weight }).collect()
    }
}
