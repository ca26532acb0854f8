//! The host names of Routes: Knative's `config-network` and `config-domain`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::external_backends::ExternalBackends;
use super::template::{Template, Values};
use crate::{Key, names};

type Strings = BTreeMap<String, String>;

/// How Routes are named.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetworkSettings {
    /// `domain`: for Routes that no entry of `domains` selects.
    pub domain: String,
    /// `domains`: each with the labels that a Route needs to get it.
    pub domains: BTreeMap<String, Strings>,
    /// `cluster-domain`
    pub cluster_domain: String,
    /// `default-external-scheme`: `http` or `https`.
    pub default_external_scheme: String,
    /// `autocreate-cluster-domain-claims`
    pub autocreate_cluster_domain_claims: bool,
    /// `rollout-duration`
    pub rollout_duration: Duration,
    /// `shared-hosts`: any namespace may serve these by an Ingress.
    pub shared_hosts: Vec<String>,
    /// `publish-addresses`: for the status of Ingresses, in place of the Service's.
    pub publish_addresses: Vec<String>,
    /// `shared-gateway`: the Gateway whose ports 80 and 443 are those of the public listener.
    pub shared_gateway: Option<Key>,
    /// `gateway-excluded-annotations`: those of the public Service that Gateways' Services do not inherit.
    pub gateway_excluded_annotations: BTreeSet<String>,
    /// `gateway-address-ranges`: where the static addresses of Gateways may lie.
    pub gateway_address_ranges: Vec<ipnet::IpNet>,
    /// `external-backends`
    pub external_backends: ExternalBackends,
    pub(super) domain_template: Template,
    pub(super) tag_template: Template,
}

/// The domain and tag templates rendered an invalid host name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a valid host name: each part needs 1 to 63 lower-case letters, digits and inner hyphens; \
     shorten the name or tag, or change domain-template"
)]
pub struct HostError(pub String);

impl NetworkSettings {
    /// The domain of a Route with these labels: the most specific match, then the first by name.
    pub fn domain_for(&self, labels: &Strings) -> &str {
        let selects = |selector: &Strings| selector.iter().all(|(key, value)| labels.get(key) == Some(value));
        let matches = self.domains.iter().filter(|(_, selector)| selects(selector));
        matches.min_by_key(|(_, selector)| Reverse(selector.len())).map_or(&self.domain, |(domain, _)| domain)
    }

    /// The public host of a Route, or of one of its tags.
    pub fn host(
        &self,
        name: &str,
        namespace: &str,
        tag: Option<&str>,
        labels: &Strings,
        annotations: &Strings,
        domain: &str,
    ) -> Result<String, HostError> {
        let values = Values { name, namespace, domain, tag: tag.unwrap_or_default(), labels, annotations };
        let name = if tag.is_some() { &self.tag_template.render(values) } else { name };
        let host = self.domain_template.render(Values { name, ..values });
        if names::is_host(&host) { Ok(host) } else { Err(HostError(host)) }
    }

    /// The name of a Route or one of its tags inside the cluster, which its Kubernetes Service also has.
    pub fn tagged_name(&self, name: &str, tag: Option<&str>) -> String {
        let none = &Strings::new();
        let values = |tag| Values { name, namespace: "", domain: "", tag, labels: none, annotations: none };
        tag.map_or_else(|| name.to_owned(), |tag| self.tag_template.render(values(tag)))
    }
}

impl Default for NetworkSettings {
    fn default() -> Self {
        Self {
            domain: "localhost".into(),
            domains: BTreeMap::new(),
            cluster_domain: "cluster.local".into(),
            default_external_scheme: "http".into(),
            autocreate_cluster_domain_claims: true,
            rollout_duration: Duration::ZERO,
            shared_hosts: Vec::new(),
            publish_addresses: Vec::new(),
            shared_gateway: None,
            gateway_excluded_annotations: BTreeSet::new(),
            gateway_address_ranges: Vec::new(),
            external_backends: ExternalBackends::default(),
            domain_template: Template::default_domain(),
            tag_template: Template::default_tag(),
        }
    }
}
