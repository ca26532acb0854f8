//! Turns one filter into what a gateway is sent: a plugin's type and config, with the back ends that the config names.
//!
//! Each back end is a whole rule with its own plugins, which may name back ends again. The walk is bounded in depth,
//! count and size, because a few small Plugins could otherwise expand exponentially.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tidegate_api::{Finding, Key, KubeService};
use tidegate_plugin::config::BackendRef;
use tidegate_proto::{Filter, PluginSpec, Rule, Unusable};

use super::order::arrange;
use crate::backends::{self, Unresolved};
use crate::engine::View;
use crate::object::kube_service;
use crate::routing::plugins::{has_model_router, plugin_key};
use crate::routing::size_limit::json_bytes;

/// How many Plugins with back ends may lie behind one another.
const MAX_DEPTH: usize = 4;
/// How many back ends one Plugin may reach, directly or not. One that is reached in two ways counts twice.
const MAX_BACKENDS: usize = 128;
/// The size of one Plugin together with all that it reaches.
const MAX_BYTES: usize = 1 << 20;

/// The result of linking one filter.
pub(super) struct Linked {
    pub spec: Result<Arc<PluginSpec>, Finding>,
    /// The size of the spec as JSON or, after an error, of as much as was built.
    pub bytes: usize,
    /// A back end refers to an object that has not been observed yet.
    pub is_pending: bool,
    /// Why one of the Plugin's own back ends refuses its requests, if one does.
    pub missing_backend: Option<String>,
}

struct Linker<'a> {
    view: &'a View<'a>,
    /// The Plugins whose back ends are being resolved, outermost first.
    path: Vec<Key>,
    backends: usize,
    bytes: usize,
    is_pending: bool,
    missing_backend: Option<String>,
}

pub(super) fn link(view: &View, filter: &Filter) -> Linked {
    let mut linker =
        Linker { view, path: Vec::new(), backends: 0, bytes: 0, is_pending: false, missing_backend: None };
    let spec = linker.link(filter);
    let Linker { bytes, is_pending, missing_backend, .. } = linker;
    Linked { spec, bytes, is_pending, missing_backend }
}

impl Linker<'_> {
    fn link(&mut self, filter: &Filter) -> Result<Arc<PluginSpec>, Finding> {
        let mut spec = tidegate_builtin::to_spec(filter);
        self.bytes += json_bytes(&spec);
        if !self.path.is_empty() && self.bytes > MAX_BYTES {
            let cause = format!("with its back ends' plugins, it takes more than {} MiB", MAX_BYTES >> 20);
            return Err(fault(cause, "name fewer Services, or shorten their Plugins"));
        }
        let Some(key) = plugin_key(filter) else {
            // A filter that is no Plugin object comes with its back ends, whose plugins are yet to be linked.
            if spec.backends.values().any(|rule| !rule.filters.is_empty()) {
                for rule in Arc::make_mut(&mut spec).backends.values_mut() {
                    self.link_rule(rule)?;
                }
            }
            return Ok(spec);
        };
        let valid = self.view.plugin(&key).and_then(|cached| cached.valid.as_ref().ok());
        for reference in valid.iter().flat_map(|valid| &valid.config.backends) {
            self.enter(&key)?;
            let mut rule = self.backend(&key.namespace, reference);
            // A model's own Service may carry the router, which has already run by the time that it is reached.
            if has_model_router(std::slice::from_ref(filter)) {
                rule.filters.retain(|other| other != filter);
            }
            self.link_rule(&mut rule)?;
            self.path.pop();
            Arc::make_mut(&mut spec).backends.insert(reference.key(), rule);
        }
        Ok(spec)
    }

    /// Starts on one back end of the Plugin `key`, unless that closes a cycle or exceeds a limit.
    fn enter(&mut self, key: &Key) -> Result<(), Finding> {
        let is_cycle = self.path.contains(key);
        self.path.push(key.clone());
        self.backends += 1;
        let path = || Vec::from_iter(self.path.iter().map(|key| key.name.as_str())).join(" -> ");
        if is_cycle {
            let cause = format!("its back ends' plugins form a cycle: {}", path());
            return Err(fault(cause, "take one of those Plugins off the Service that leads to it"));
        }
        if self.path.len() > MAX_DEPTH {
            let cause =
                format!("more than {MAX_DEPTH} Plugins with back ends lie behind one another: {}", path());
            return Err(fault(cause, "shorten that chain"));
        }
        if self.backends > MAX_BACKENDS {
            let cause = format!("with its back ends' plugins, it reaches more than {MAX_BACKENDS} back ends");
            return Err(fault(cause, "name fewer Services"));
        }
        Ok(())
    }

    fn link_rule(&mut self, rule: &mut Rule) -> Result<(), Finding> {
        let mut filters = std::mem::take(&mut rule.filters);
        self.bytes += json_bytes(rule);
        arrange(&mut filters);
        for filter in &filters {
            rule.filters.push(Filter::Plugin(self.link(filter)?));
        }
        Ok(())
    }

    /// A Service that is missing refuses its own requests, but does not block the route. Otherwise deleting the target
    /// of a mirror would take the mirrored app down.
    fn backend(&mut self, namespace: &str, reference: &BackendRef) -> Rule {
        let key = Key::new(namespace, &reference.name);
        let resolved = if reference.is_knative() {
            backends::knative(self.view, &key)
        } else {
            let port = reference.port.map(i32::from).or_else(|| self.only_port(&key));
            backends::service(self.view, &key, port.map(IntOrString::Int)).map(|(rule, _)| rule)
        };
        match resolved {
            Ok(rule) => return rule,
            Err(Unresolved::Pending) => self.is_pending = true,
            Err(Unresolved::Missing(why)) if self.path.len() == 1 => {
                self.missing_backend.get_or_insert(why);
            }
            Err(Unresolved::Missing(_)) => {}
        }
        Rule::answering(Filter::Unusable(Unusable::NoBackend))
    }

    fn only_port(&self, service: &Key) -> Option<i32> {
        let mut ports = kube_service::ports(self.view.get::<KubeService>(service)?);
        let first = ports.next()?;
        ports.next().is_none().then_some(first.port)
    }
}

fn fault(cause: String, fix: &str) -> Finding {
    Finding::new("spec.config", cause, fix)
}
