//! The route table that requests are matched against. A published table never changes: an update makes a new one.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use tidegate_plugin::path;
use tidegate_proto::{ClientValidation, Listener, OwnPort, SharedText, TcpMode};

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

/// What a TLS connection is for, as its server name says.
pub(crate) enum TlsUse {
    /// With the number of a Gateway's port and its validation, if that asks for client certificates.
    Https(Option<(u16, ClientValidation)>),
    Tcp(Listener, TcpMode),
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

    /// The rule for a connection that is forwarded as TCP. Without TLS, its server name is empty.
    pub(crate) fn find_tcp(&self, listener: Listener, server_name: &str) -> Option<&Arc<Rule>> {
        let section = self.section(listener, server_name);
        self.rules(listener, server_name)
            .find_map(|rules| rules.find("", |rule| rule.source.when.section.as_deref() == section))
    }

    pub(crate) fn tls_use(&self, listener: Listener, server_name: &str) -> TlsUse {
        if listener == Listener::Public && self.is_passed_through(server_name) {
            return TlsUse::Tcp(Listener::Passthrough, TcpMode::Passthrough);
        }
        let own = self.shared_with(listener, true, server_name).unwrap_or(listener);
        let Some(port) = self.port(own) else { return TlsUse::Https(None) };
        match self.section(own, server_name).map(|section| port.tcp_sections.get(section)) {
            Some(Some(&mode)) => TlsUse::Tcp(Listener::Tcp(port.number), mode),
            None if port.shared => TlsUse::Https(None),
            // It will find no rule, and is refused as any other TCP connection is.
            None if !port.tcp_sections.is_empty() => {
                TlsUse::Tcp(Listener::Tcp(port.number), TcpMode::Passthrough)
            }
            _ => TlsUse::Https(port.client_validation.clone().map(|validation| (port.number, validation))),
        }
    }

    /// A wildcard that is passed through does not take a closer host away from the route that has it.
    fn is_passed_through(&self, host: &str) -> bool {
        self.closest_host(Listener::Public, host).is_some_and(|key| self.has_host(Listener::Passthrough, key))
    }

    /// The key of the closest host on a listener that covers `host`. That of a default back end is empty.
    pub(crate) fn closest_host<'h>(&self, listener: Listener, host: &'h str) -> Option<&'h str> {
        keys_for(listener, host).find(|key| self.has_host(listener, key))
    }

    /// Whether the closest host keeps the rules of a wider one, such as a wildcard, from being tried.
    pub(crate) fn hides_wider_host(&self, listener: Listener, host: &str) -> bool {
        !listener.is_gateway_api()
            && keys_for(listener, host).filter(|key| self.has_host(listener, key)).count() > 1
    }

    /// The rules that never match under a configured host name.
    pub(crate) fn shadowed_rules(&self, listener: Listener, name: &str) -> impl Iterator<Item = &Arc<Rule>> {
        let shard = self.listeners.get(&listener).map(|shards| &shards[shard_index(key(name))]);
        shard.and_then(|shard| shard.get(key(name))).into_iter().flat_map(|rules| rules.shadowed())
    }

    fn has_host(&self, listener: Listener, key: &str) -> bool {
        self.listeners.get(&listener).is_some_and(|shards| shards[shard_index(key)].contains_key(key))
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
        let max_hosts = if listener.is_gateway_api() { usize::MAX } else { 1 };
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
        if names.any(|key| self.has_host(Listener::Public, key)) {
            return None;
        }
        Some(Listener::Own(port.number))
    }

    /// The port behind a Gateway's listener, or behind one of a Service's `tcp-ports`.
    pub(crate) fn port(&self, listener: Listener) -> Option<&OwnPort> {
        match listener {
            Listener::Own(number) | Listener::Tcp(number) | Listener::InternalTcp(number) => {
                self.ports.get(&number)
            }
            Listener::Public | Listener::Internal | Listener::Subrequests | Listener::Passthrough => None,
        }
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
