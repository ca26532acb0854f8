//! Compiles the traffic in a Route's status into the gateway's virtual hosts and rules.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::{Configuration, FeatureGate, Key, Revision, Route, TrafficTarget, keys, splitting};
use tidegate_proto::{
    DEFAULT_ROUTE_HEADER, Filter, HeaderEdits, Listener, Match, Rule, Stop, TAG_HEADER, Target, TextMatch,
    VirtualHost,
};

use super::{hosts, traffic};
use crate::apps::{lookup, revisions, schedule};
use crate::engine::View;
use crate::model::{pool_id, revision_of};
use crate::object::conditions::{ConditionState, HasStatus, READY};
use crate::object::metadata::{created, host_of};
use crate::routing::access::{self, AccessRules};
use crate::routing::size_limit::{self, SizeLimit};

/// The rules of a Route or one of its tags, for a DomainMapping. Returns `None` if [`Splits::new`] does.
pub(crate) fn public_rules(view: &View, route: &Route, tag: Option<&str>) -> Option<Vec<Rule>> {
    let splits = Splits::new(view, route)?;
    Some(size_limit::within(view, |size_limit| splits.rules(tag, Listener::Public, size_limit)).0)
}

/// The Route's catch-all rule, for an Ingress or a Gateway API route that brings its own match. The outer `None`
/// means that a Revision has not been observed yet, and the inner one that the Route has no traffic.
pub(crate) fn default_rule(view: &View, route: &Route, tag: Option<&str>) -> Option<Option<Rule>> {
    let splits = Splits::new(view, route)?;
    Some(splits.bare_rules(tag, Listener::Public).pop().map(|rule| splits.with_policies(rule)))
}

/// A rule for each of the Route's public tags, as a branch that the tag header chooses.
pub(crate) fn tag_branches(view: &View, route: &Route) -> Vec<Rule> {
    let Some(splits) = Splits::new(view, route) else { return Vec::new() };
    let branch = |mut rule: Rule| {
        let (_, TextMatch::Exact(tag)) = rule.when.headers.pop()? else { return None };
        Some(splits.with_policies(Rule { tag: Some(tag.into()), ..rule }))
    };
    splits.bare_rules(None, Listener::Public).into_iter().filter_map(branch).collect()
}

/// Why a Route is blocked, if it exceeds the size limit.
pub(crate) fn route_refusal(view: &View, route: &Route) -> Option<String> {
    let splits = Splits::new(view, route)?;
    size_limit::within(view, |size_limit| splits.hosts(size_limit)).1
}

/// Puts a redirect to HTTPS in front of each rule, if the object or the settings ask for one.
pub(crate) fn with_https_redirect(view: &View, meta: &ObjectMeta, mut rules: Vec<Rule>) -> Vec<Rule> {
    if view.settings().tls.redirects(meta) {
        for rule in &mut rules {
            rule.filters.insert(0, Filter::RequireHttps);
        }
    }
    rules
}

/// A Route's traffic, as it is to be served now.
pub(crate) struct Splits<'a> {
    view: &'a View<'a>,
    route: &'a Route,
    key: Key,
    traffic: Cow<'a, [TrafficTarget]>,
}

impl<'a> Splits<'a> {
    /// Returns `None` while the Route names a Revision that our watch has not delivered yet, so that the previous
    /// rules keep serving. A failed Route is compiled anyway, since its Revision may be gone for good.
    pub fn new(view: &'a View<'a>, route: &'a Route) -> Option<Self> {
        let key = Key::from_meta(&route.metadata);
        let traffic = match route.status.as_ref().filter(|status| !status.traffic.is_empty()) {
            Some(status) => Cow::Borrowed(status.traffic.as_slice()),
            None => Cow::Owned(traffic::expected(view, route).unwrap_or_default()),
        };
        let mut names = traffic.iter().filter_map(|target| target.revision_name.as_ref());
        let known = names.all(|name| view.sibling::<Revision>(&key, name).is_some());
        (known || ConditionState::stored(route.common(), READY).is_failed()).then_some(Self {
            view,
            route,
            key,
            traffic,
        })
    }

    /// The Revisions that the main host's requests go to, with their weights. There are none while it shows a stop page.
    pub fn served(&self) -> Vec<Target> {
        let split = self.bare_rules(None, Listener::Public).pop().map(|rule| rule.split).unwrap_or_default();
        if self.stop_reply_for(&split).is_some() { Vec::new() } else { split }
    }

    pub fn hosts(&self, size_limit: &SizeLimit) -> Vec<VirtualHost> {
        let main = self.route.status.iter().map(|status| (None, &status.url));
        let tags = self.tagged().map(|target| (target.tag.as_deref(), &target.url));
        let mut hosts = Vec::new();
        for (tag, url) in main.chain(tags) {
            let rules = self.rules(tag, Listener::Internal, size_limit);
            let Some(host) = url.as_deref().map(host_of).filter(|_| !rules.is_empty()) else { continue };
            let network = &self.view.settings().network;
            let short = format!("{}.{}", network.tagged_name(&self.key.name, tag), self.key.namespace);
            let mut inside = Vec::new();
            if hosts::has_cluster_name(self.view, &self.key, tag) {
                inside = vec![format!("{short}.svc"), short, hosts::cluster_host(network, &self.key, tag)];
            }
            if !self.is_cluster_local(host) {
                inside.push(host.to_owned());
                let public = with_https_redirect(
                    self.view,
                    &self.route.metadata,
                    self.rules(tag, Listener::Public, size_limit),
                );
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

    /// Why access rules or Plugins block the main host or a tag's.
    pub fn blocking_faults(&self) -> Vec<String> {
        let app = lookup::service_of(self.view, &self.route.metadata).unwrap_or(&self.route.metadata);
        let reachable = self.traffic.iter().filter(|target| target.percent > Some(0) || target.tag.is_some());
        let split = self.split(reachable.map(|target| (target, 1)));
        let behind = split.iter().flat_map(|target| self.protecting_objects(target));
        let own =
            [app].into_iter().chain(behind).filter_map(|meta| access::blocked_condition(self.view, meta));
        let of_others = self.other_services(&split, app).into_iter();
        own.map(|condition| condition.message)
            .chain(of_others.filter_map(|service| AccessRules::from_plugins(self.view, service).fault))
            .collect()
    }

    /// One target for each tag.
    fn tagged(&self) -> impl Iterator<Item = &TrafficTarget> {
        self.traffic
            .chunk_by(|a, b| a.tag == b.tag)
            .flat_map(|same| same.first())
            .filter(|target| target.tag.is_some())
    }

    /// Decides by the form of the host alone. A scaler whose settings are stale could otherwise publish a private
    /// host.
    fn is_cluster_local(&self, host: &str) -> bool {
        host.split_once('.')
            .is_some_and(|(_, rest)| rest.starts_with(&format!("{}.svc.", self.key.namespace)))
    }

    /// The rules of the main host, or of a tag's.
    fn rules(&self, tag: Option<&str>, listener: Listener, size_limit: &SizeLimit) -> Vec<Rule> {
        let splits = self.bare_rules(tag, listener).into_iter();
        splits.flat_map(|rule| size_limit.admit(&rule.when.clone(), || [self.with_policies(rule)])).collect()
    }

    /// The same rules without access rules and pages.
    fn bare_rules(&self, tag: Option<&str>, listener: Listener) -> Vec<Rule> {
        let service = lookup::service_of(self.view, &self.route.metadata);
        match service.filter(|service| schedule::is_stopped_now(self.view, service)) {
            Some(service) => vec![self.stopped_rule(service)],
            None => self.running_rules(tag, listener),
        }
    }

    /// Adds the access rules and the pages.
    fn with_policies(&self, mut rule: Rule) -> Rule {
        let app = lookup::service_of(self.view, &self.route.metadata).unwrap_or(&self.route.metadata);
        let behind: Vec<_> = rule.split.iter().flat_map(|target| self.protecting_objects(target)).collect();
        for meta in behind {
            rule = AccessRules::from_annotations(self.view, meta).protect(rule);
        }
        for service in self.other_services(&rule.split, app) {
            rule = AccessRules::from_plugins(self.view, service).protect(rule);
        }
        rule = AccessRules::from_annotations(self.view, app).protect(rule);
        if let Some(stop) = self.stop_reply_for(&rule.split) {
            rule.stop = Some(stop);
            rule.split = Vec::new();
        }
        Rule { sleep: schedule::sleep_policy(self.view, app), ..rule }
    }

    /// The objects whose access rules protect a target: its Revision, and its Configuration unless that only copies a
    /// Service's annotations. Access is checked before a Revision is chosen, so these rules apply to the whole split.
    fn protecting_objects(&self, target: &Target) -> Vec<&'a ObjectMeta> {
        let revision = revision_of(&target.pool).and_then(|key| self.view.get::<Revision>(&key));
        let Some(meta) = revision.map(|revision| &revision.metadata) else { return Vec::new() };
        let standalone =
            keys::label(meta, keys::CONFIGURATION).filter(|_| keys::label(meta, keys::SERVICE).is_none());
        let configuration = standalone.and_then(|name| self.view.sibling::<Configuration>(&self.key, name));
        [meta].into_iter().chain(configuration.map(|configuration| &configuration.metadata)).collect()
    }

    /// The Services other than `app` that own Revisions of the split. Their Plugins run too, or a second Route would be
    /// a way around them.
    fn other_services(&self, split: &[Target], app: &ObjectMeta) -> Vec<&'a ObjectMeta> {
        let revisions =
            split.iter().filter_map(|target| self.view.get::<Revision>(&revision_of(&target.pool)?));
        let mut services = Vec::from_iter(
            revisions.filter_map(|revision| lookup::service_of(self.view, &revision.metadata)),
        );
        services.retain(|service| !std::ptr::eq(*service, app));
        services.dedup_by_key(|service| &service.name);
        services
    }

    /// The rule of a stopped Service. It leads to the `stop-revision` if that can serve, and otherwise to the stop
    /// page.
    fn stopped_rule(&self, service: &ObjectMeta) -> Rule {
        let can_serve = |revision: &&Revision| {
            !revisions::is_stopped(self.view, revision)
                && !ConditionState::stored(revision.common(), READY).is_failed()
        };
        match schedule::stop_revision(self.view, service).filter(can_serve) {
            Some(revision) => Rule::to(pool_id(&Key::from_meta(&revision.metadata))),
            None => Rule { stop: Some(schedule::stop_reply(self.view, service)), ..Rule::default() },
        }
    }

    /// The stop page, if every Revision in the split is stopped. Checking the first is enough, because
    /// [`Self::split`] keeps stopped Revisions only when there are no others.
    fn stop_reply_for(&self, split: &[Target]) -> Option<Stop> {
        let revision = self.view.get::<Revision>(&revision_of(&split.first()?.pool)?)?;
        let app = lookup::service_of(self.view, &revision.metadata).unwrap_or(&self.route.metadata);
        revisions::is_stopped(self.view, revision).then(|| schedule::stop_reply(self.view, app))
    }

    /// The rules of a Service that is not stopped: one for each tag that a header can select, and then the catch-all.
    fn running_rules(&self, tag: Option<&str>, listener: Listener) -> Vec<Rule> {
        if self.traffic.is_empty() {
            return Vec::new();
        }
        let by_header = self.view.settings().features.allows(FeatureGate::TagHeaderBasedRouting);
        let header = |name: &str, value: &str| Vec::from_iter(by_header.then(|| (name.into(), value.into())));
        let edits = |remove, set| {
            let edits = HeaderEdits { remove, set, add: Vec::new() };
            Vec::from_iter((edits != HeaderEdits::default()).then_some(Filter::RequestHeaders(edits)))
        };
        let sticky_split = splitting::sticky_split(&self.route.metadata).map(Arc::new);
        let shares =
            || self.traffic.iter().map(|target| (target, target.percent.unwrap_or(0).clamp(0, 100) as u32));
        let tagged = |tag: &str| Rule {
            filters: edits(vec![DEFAULT_ROUTE_HEADER.into()], header(TAG_HEADER, tag)),
            // During a rollout, one tag can cover several Revisions.
            split: self.split(
                shares()
                    .filter(|(target, _)| target.tag.as_deref() == Some(tag))
                    .map(|(target, share)| (target, share.max(1))),
            ),
            sticky_split: sticky_split.clone(),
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
        let tags = self
            .tagged()
            .filter(|target| by_header && offered(target))
            .filter_map(|target| target.tag.as_deref());
        let mut rules: Vec<_> = tags
            .map(|tag| {
                let headers = vec![(TAG_HEADER.into(), TextMatch::Exact(tag.into()))];
                Rule { when: Match { headers, ..Match::default() }, ..tagged(tag) }
            })
            .collect();
        rules.push(Rule {
            filters: edits(Vec::new(), header(DEFAULT_ROUTE_HEADER, "true")),
            split: self.split(shares()),
            sticky_split: sticky_split.clone(),
            ..Rule::default()
        });
        rules
    }

    /// Adds up the shares of each Revision. Stopped Revisions are left out, unless all of them are stopped.
    fn split<'t>(&self, shares: impl Iterator<Item = (&'t TrafficTarget, u32)>) -> Vec<Target> {
        let mut weights = BTreeMap::<Key, u32>::new();
        for (target, weight) in shares.filter(|(_, weight)| *weight > 0) {
            let name = target.revision_name.as_deref().unwrap_or_default();
            *weights.entry(Key::new(&self.key.namespace, name)).or_default() += weight;
        }
        let stopped = |key: &Key| {
            self.view.get::<Revision>(key).is_some_and(|revision| revisions::is_stopped(self.view, revision))
        };
        if !weights.keys().all(stopped) {
            weights.retain(|key, _| !stopped(key));
        }
        let mut weights = Vec::from_iter(weights);
        // A sticky split moves visitors towards the end of the list, and a Revision's name need not show its age.
        weights.sort_by_cached_key(|(key, _)| {
            let revision = self.view.get::<Revision>(key)?;
            Some((created(&revision.metadata), revisions::generation(revision)))
        });
        weights.into_iter().map(|(key, weight)| Target { pool: pool_id(&key), weight }).collect()
    }
}
