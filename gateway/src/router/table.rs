//! The route table that requests are matched against. A published table never changes: an update makes a new one.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use tidegate_plugin::path;
use tidegate_proto::{Listener, OwnPort, SharedText};

use super::host_rules::HostRules;
use super::rule::Rule;
use crate::host::{key, keys_for};
use crate::http::codec::ReceivedRequest;

/// Hosts are spread over shards, so that an update copies only the shards that it touches.
const SHARDS: usize = 128;

type Shard = HashMap<Arc<str>, Arc<HostRules>>;

#[derive(Clone, Default)]
pub(crate) struct Table {
    listeners: BTreeMap<Listener, Arc<[Arc<Shard>; SHARDS]>>,
    pub(crate) ports: Arc<BTreeMap<u16, OwnPort>>,
}

impl Table {
    /// The most specific rule for a request to `host`, which is in the form that [`host_name`](crate::host::host_name) gives.
    pub(crate) fn find(
        &self,
        listener: Listener,
        host: &str,
        request: &ReceivedRequest,
    ) -> Option<&Arc<Rule>> {
        self.find_for_path(listener, host, request, &path::plain(request.uri().path()))
    }

    /// The same as if the request had this decoded path.
    pub(crate) fn find_for_path(
        &self,
        listener: Listener,
        host: &str,
        request: &ReceivedRequest,
        path: &str,
    ) -> Option<&Arc<Rule>> {
        let section = self.section(listener, host);
        self.rules(listener, host)
            .find_map(|rules| rules.find(path, |rule| rule.matcher.matches(request, path, section)))
    }

    pub(crate) fn has_access_rules(&self, listener: Listener, host: &str) -> bool {
        self.rules(listener, host).any(|rules| rules.has_access_rules)
    }

    pub(crate) fn client_authorities(
        &self,
        listener: Listener,
        host: &str,
    ) -> impl Iterator<Item = &SharedText> {
        self.rules(listener, host).flat_map(|rules| &rules.client_authorities)
    }

    /// The rules that a request to `host` is tried against, in order.
    fn rules(&self, listener: Listener, host: &str) -> impl Iterator<Item = &Arc<HostRules>> {
        let shards = self.listeners.get(&listener);
        // Gateway API falls through to less specific host names. Elsewhere a host has one owner, who alone is asked.
        let max_hosts = if matches!(listener, Listener::Own(_)) { usize::MAX } else { 1 };
        let hosts = keys_for(listener, host).filter_map(move |key| shards?[shard_index(key)].get(key));
        hosts.take(max_hosts)
    }

    /// A Gateway may share the public ports. Its listener is then asked first, unless a Route or an Ingress names the
    /// host.
    pub(crate) fn shared_with(&self, listener: Listener, tls: bool, host: &str) -> Option<Listener> {
        let port = self.ports.get(if tls { &443 } else { &80 });
        let port = port.filter(|port| port.shared && listener == Listener::Public)?;
        // The empty key is the default back end, which comes after the Gateway.
        let mut names = keys_for(Listener::Public, host).filter(|key| !key.is_empty());
        let public = self.listeners.get(&Listener::Public);
        if public.is_some_and(|shards| names.any(|key| shards[shard_index(key)].contains_key(key))) {
            return None;
        }
        Some(Listener::Own(port.number))
    }

    /// The port behind a Gateway's listener.
    pub(crate) fn port(&self, listener: Listener) -> Option<&OwnPort> {
        if let Listener::Own(number) = listener { self.ports.get(&number) } else { None }
    }

    /// The host name of the Gateway listener on that port that is the most specific for `host`.
    pub(crate) fn section(&self, listener: Listener, host: &str) -> Option<&str> {
        let sections = &self.port(listener)?.sections;
        keys_for(listener, host)
            .find_map(|covering| sections.iter().find(|section| key(section) == covering))
            .map(String::as_str)
    }

    /// Replaces or removes a host's rules.
    pub(super) fn set(&mut self, listener: Listener, host: Arc<str>, rules: Option<Arc<HostRules>>) {
        let empty = || Arc::new(std::array::from_fn(|_| Arc::default()));
        let shards = Arc::make_mut(self.listeners.entry(listener).or_insert_with(empty));
        let shard = Arc::make_mut(&mut shards[shard_index(&host)]);
        if let Some(rules) = rules {
            shard.insert(host, rules);
            return;
        }
        shard.remove(&host);
        if shards.iter().all(|shard| shard.is_empty()) {
            self.listeners.remove(&listener);
        }
    }
}

fn shard_index(host: &str) -> usize {
    FixedState::default().hash_one(host) as usize % SHARDS
}
