//! Turns the rules that the scaler sends into rules that can serve: it builds their plugins from the registry.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use tidegate_builtin::SharedSpecs;
use tidegate_deny_all::DenyAll;
use tidegate_plugin::{Backend, HeadUse, Plugin, PluginSpec, Registry, Services};
use tidegate_proto::{self as proto, Filter, LazyPattern, RouteId, SharedText, Unusable};
use tidegate_stop_page::{StopPage, WakePolicy};
use tidegate_traffic_split::{Split, VisitorSplit};

use super::backend::{RuleBackend, SubrequestSender};
use super::field_edits::FieldEdits;
use super::matcher::Matcher;
use super::pool::PoolHandles;
use super::rule::{BodyReader, Rule, RuleOwner};
use crate::upstream::{TlsClients, UpstreamConfig};

pub(crate) struct RuleBuilder {
    registry: Registry,
    pub(super) services: Services,
    sender: Weak<dyn SubrequestSender>,
    tls_clients: TlsClients,
    specs: SharedSpecs,
    /// The regular expressions of new rules, which are yet to be compiled.
    pub(super) new_patterns: Vec<Arc<LazyPattern>>,
}

impl RuleBuilder {
    pub(crate) fn new(registry: Registry, services: Services, sender: Weak<dyn SubrequestSender>) -> Self {
        Self {
            registry,
            services,
            sender,
            tls_clients: TlsClients::default(),
            specs: SharedSpecs::default(),
            new_patterns: Vec::new(),
        }
    }

    pub(super) fn build_rule(
        &mut self,
        owner: &Arc<RuleOwner>,
        mut source: proto::Rule,
        pools: &mut PoolHandles,
    ) -> Arc<Rule> {
        self.specs.share(&mut source);
        // Reading JSON leaves room for four of each, and there may be tens of thousands of rules.
        source.filters.shrink_to_fit();
        source.split.shrink_to_fit();
        let (mut plugins, mut plugin_backends, mut unbuilt_plugin) = (Vec::new(), Vec::new(), None);
        for filter in &source.filters {
            let spec = tidegate_builtin::to_spec(filter);
            let mut backends = BTreeMap::<_, Arc<dyn Backend>>::new();
            for (name, rule) in &spec.backends {
                let rule = self.build_rule(owner, rule.clone(), pools);
                plugin_backends.push(rule.clone());
                backends.insert(name.clone(), Arc::new(RuleBackend { rule, sender: self.sender.clone() }));
            }
            let plugin = self.build_plugin(&owner.route, &spec, backends);
            unbuilt_plugin = unbuilt_plugin.or(plugin.is_err().then_some(plugins.len()));
            let (Ok(plugin) | Err(plugin)) = plugin;
            plugins.push(plugin);
        }
        if let Some(stop_page) = StopPage::for_rule(&source) {
            plugins.push(Box::new(stop_page));
        }
        if let Some(wake_policy) = WakePolicy::for_rule(&source) {
            // The pipeline looks for a browser only once a request is held. Other plugins may want to know sooner.
            let marks_browsers = plugins.iter().any(|plugin| head_use(&**plugin).reads_headers);
            plugins.push(Box::new(if marks_browsers {
                wake_policy
            } else {
                wake_policy.without_waiting_page()
            }));
        }
        // The split comes last, so that a refused request does not use up a target's turn.
        match (Split::for_rule(&source), &source.sticky_split) {
            (Some(split), Some(policy)) => plugins.push(Box::new(VisitorSplit::new(split, policy.clone()))),
            (Some(split), None) => plugins.push(Box::new(split)),
            (None, _) => {}
        }

        let weights: Vec<_> = source.branches.iter().map(|(weight, _)| *weight).collect();
        let branches: Vec<_> =
            source.branches.iter().map(|(_, branch)| self.build_rule(owner, branch.clone(), pools)).collect();
        let matcher = Matcher::new(&source.when);
        self.new_patterns.extend(matcher.patterns());
        let uses: Vec<_> = plugins.iter().map(|plugin| head_use(&**plugin)).collect();
        Arc::new(Rule {
            reads_headers: uses.iter().any(|head_use| head_use.reads_headers),
            request_edits: FieldEdits::for_requests(
                uses.iter().map(|head_use| head_use.request_edits.clone()),
            ),
            response_edits: FieldEdits::for_responses(
                uses.iter().map(|head_use| head_use.response_edits.clone()),
            ),
            matcher,
            client_authorities: (plugins.iter().flat_map(|plugin| client_authorities(&**plugin)))
                .chain(branches.iter().flat_map(|branch| branch.client_authorities.clone()))
                .collect(),
            has_access_rules: source.filters.iter().any(Filter::is_access_rule)
                || branches.iter().any(|branch| branch.has_access_rules),
            session_persistence: (source.forwarding.session_persistence.clone())
                .or_else(|| branches.iter().find_map(|branch| branch.session_persistence.clone())),
            branches,
            branch_split: Split::new(&weights),
            sticky_branches: (Split::new(&weights).zip(source.sticky_split.clone()))
                .map(|(split, policy)| Box::new(VisitorSplit::new(split, policy))),
            body_reader: body_reader(&plugins),
            owner: owner.clone(),
            plugins,
            unbuilt_plugin,
            plugin_backends,
            pools: source.split.iter().map(|target| pools.get_or_create(&target.pool)).collect(),
            upstream: UpstreamConfig::new(&source.forwarding, &self.tls_clients),
            source,
        })
    }

    /// A plugin that is unknown or cannot be built may be a protection, so the error is one that refuses everyone.
    pub(super) fn build_plugin(
        &self,
        route: &RouteId,
        spec: &PluginSpec,
        backends: BTreeMap<String, Arc<dyn Backend>>,
    ) -> Result<Box<dyn Plugin>, Box<dyn Plugin>> {
        self.registry.build(spec, route, backends, &self.services).map_err(|error| -> Box<dyn Plugin> {
            tracing::error!(%route, plugin = spec.id, %error, "a plugin cannot be built, so its rule is closed");
            Box::new(DenyAll(Unusable::Invalid))
        })
    }
}

/// A plugin that panics here has promised nothing.
fn head_use(plugin: &dyn Plugin) -> HeadUse {
    catch_unwind(AssertUnwindSafe(|| plugin.head_use())).unwrap_or_default()
}

fn client_authorities(plugin: &dyn Plugin) -> Vec<SharedText> {
    catch_unwind(AssertUnwindSafe(|| plugin.client_authorities())).unwrap_or_default()
}

/// The body is read once, so the lowest of the plugins' limits applies.
fn body_reader(plugins: &[Box<dyn Plugin>]) -> Option<BodyReader> {
    let readers = plugins.iter().enumerate().filter_map(|(index, plugin)| {
        let max_bytes = catch_unwind(AssertUnwindSafe(|| plugin.reads_body_up_to())).ok()??;
        Some(BodyReader { index, max_bytes })
    });
    readers.reduce(|first, other| BodyReader { max_bytes: first.max_bytes.min(other.max_bytes), ..first })
}
