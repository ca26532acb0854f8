//! Merges the annotations for a Gateway's Service from those of the Service `tidegate` and the Gateway's own.
//!
//! Every cloud has its own annotations for making a load balancer internal, so a list of those to copy could miss one
//! and expose the Gateway. All are therefore inherited, except those known to belong to a single Service. The
//! Gateway's own annotations override them, unless that would expose the Gateway more.

use ipnet::IpNet;
use tidegate_api::gateway::Gateway;
use tidegate_api::{KubeService, Settings};

use crate::object::metadata::StringMap;

/// Prefixes of the keys in which tools and controllers keep their state for one object.
const BOOKKEEPING: &[&str] = &[
    "argocd.argoproj.io/",
    "cloud.google.com/neg",
    "config.k8s.io/",
    "external-dns.",
    "field.cattle.io/",
    "helm.sh/",
    "kapp.k14s.io/",
    "kubectl.kubernetes.io/",
    "kustomize.toolkit.fluxcd.io/",
    "meta.helm.sh/",
    "objectset.rio.cattle.io/",
    "service.kubernetes.io/backend-service",
    "service.kubernetes.io/firewall-rule",
    "service.kubernetes.io/healthcheck",
    "tidegate.dev/",
];

/// Parts of keys that name one load balancer, address or host name, which two Services cannot both have, or
/// that are about the ports and certificates of one Service.
const PER_SERVICE: &[&str] = &[
    "/hostname",
    "/ips",
    "/name",
    "-dns-label-name",
    "-eip-allocations",
    "-forwarding-rule",
    "-ipv6-addresses",
    "-pip-name",
    "-private-ipv4-addresses",
    "-reserved-ip",
    "allow-shared-ip",
    "backend-protocol",
    "cert",
    "elb.id",
    "health-check-port",
    "healthcheck-port",
    "ip-allocated-from-pool",
    "kube-vip.io/viphost",
    "lb-ipam-ips",
    "load-balancer-address",
    "load-balancer-hostname",
    "load-balancer-id",
    "load-balancer-ip-addresses",
    "load-balancer-ipv4",
    "load-balancer-ipv6",
    "load-balancer-name",
    "load-balancer.hetzner.cloud/ipv",
    "load-balancer.hetzner.cloud/private-ipv4",
    "loadbalancer-hostname",
    "loadbalancer-id",
    "loadbalancer-ip-ids",
    "loadbalancer-name",
    "loadbalancer.openstack.org/port-id",
    "loadbalancerips",
    "nodebalancer-id",
    "-ssl-",
    "-tls-",
];

/// Suffixes of the keys that choose between an internal and a public load balancer.
const SCHEME: &[&str] = &[
    "-internal",
    "/internal",
    "-internal-load-balancer",
    "-internal-subnetid",
    "-internal-vpc",
    "aws-load-balancer-scheme",
    "cloud-provider-ip-type",
    "cloud.google.com/load-balancer-type",
    "disable-public-network",
    "do-loadbalancer-network",
    "loadbalancer-address-type",
    "loadbalancer-private",
    "networking.gke.io/load-balancer-type",
];

/// The values of those keys that mean public.
const PUBLIC: &[&str] = &["", "false", "external", "internet", "internet-facing", "public"];

/// Suffixes of the keys that say which clients may connect.
const FIREWALL: &[&str] = &[
    "-acl-id",
    "-acl-status",
    "-acl-type",
    "-allow-rules",
    "-allowed-ip-ranges",
    "-allowed-service-tags",
    "-deny-rules",
    "-firewall-acl",
    "-firewall-id",
    "-prefix-lists",
    "-security-groups",
    "-source-ranges",
];

/// Suffixes of MetalLB's keys for an address and for its pool. MetalLB refuses a pair that does not match, so a
/// Gateway that sets either inherits neither.
const ADDRESS: &[&str] = &["/address-pool", "/loadbalancerips"];

pub(super) struct Merged {
    pub annotations: StringMap,
    /// The keys of the Gateway's own that are left out, because they could expose it more than `public` is.
    pub rejected: Vec<String>,
}

/// `public` is the Service `tidegate`.
pub(super) fn merge(public: &KubeService, gateway: &Gateway, settings: &Settings) -> Merged {
    let mut annotations = public.metadata.annotations.clone().unwrap_or_default();
    let excluded = &settings.network.gateway_excluded_annotations;
    annotations.retain(|key, _| !excluded.contains(key) && (limits_exposure(key) || !is_per_service(key)));

    let is_internal = is_internal(public, &annotations);
    let ranges = source_ranges(public, &annotations);
    let has_firewall = !ranges.is_empty() || annotations.keys().any(|key| is_in(FIREWALL, key));
    let (mut own, mut rejected) = (StringMap::new(), Vec::new());
    for (key, value) in &gateway.spec.infrastructure.annotations {
        // Clouds treat an unknown value as public, so a Gateway may add a key that says internal, but never change an
        // inherited one.
        let confirms_internal =
            !annotations.contains_key(key) && ["true", "internal"].contains(&value.as_str());
        let opens_scheme = is_internal && is_in(SCHEME, key) && !confirms_internal;
        let opens_firewall = has_firewall && is_in(FIREWALL, key) && !is_within(value, &ranges);
        if (opens_scheme || opens_firewall) && annotations.get(key) != Some(value) {
            rejected.push(key.clone());
        } else {
            own.insert(key.clone(), value.clone());
        }
    }

    // Some of these keys outrank others, so an inherited one could undo the Gateway's choice.
    if !is_internal && own.keys().any(|key| is_in(SCHEME, key)) {
        annotations.retain(|key, _| !is_in(SCHEME, key));
    }
    if own.keys().any(|key| is_in(ADDRESS, key)) {
        annotations.retain(|key, _| !is_in(ADDRESS, key));
    }
    annotations.extend(own);
    Merged { annotations, rejected }
}

/// The Gateway's own annotations, without those that would make a tool act on two Services, as external-dns would.
pub(super) fn for_local_service(gateway: &Gateway) -> StringMap {
    let mut annotations = gateway.spec.infrastructure.annotations.clone();
    annotations.retain(|key, _| !BOOKKEEPING.iter().any(|start| key.starts_with(start)));
    annotations
}

/// Whether an annotation is known to say who can reach a load balancer.
fn limits_exposure(key: &str) -> bool {
    is_in(SCHEME, key) || is_in(FIREWALL, key)
}

fn is_per_service(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    BOOKKEEPING.iter().any(|start| key.starts_with(start))
        || PER_SERVICE.iter().any(|part| key.contains(part))
}

fn is_in(endings: &[&str], key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    endings.iter().any(|ending| key.ends_with(ending))
}

fn is_internal(public: &KubeService, annotations: &StringMap) -> bool {
    let schemes: Vec<_> = annotations.iter().filter(|(key, _)| is_in(SCHEME, key)).collect();
    if !schemes.is_empty() {
        return schemes.iter().any(|(_, value)| !PUBLIC.contains(&value.to_ascii_lowercase().as_str()));
    }
    // AWS's load balancer controller makes internal ones unless it is told otherwise.
    let class = public.spec.as_ref().and_then(|spec| spec.load_balancer_class.as_deref());
    let type_ = annotations.get("service.beta.kubernetes.io/aws-load-balancer-type").map(String::as_str);
    matches!(class, Some("service.k8s.aws/nlb" | "eks.amazonaws.com/nlb"))
        || matches!(type_, Some("external" | "nlb-ip"))
}

/// The client ranges that `public` admits, or an empty list if it restricts none. `loadBalancerSourceRanges` takes
/// precedence over the annotations.
fn source_ranges(public: &KubeService, annotations: &StringMap) -> Vec<IpNet> {
    let mut lists =
        public.spec.as_ref().and_then(|spec| spec.load_balancer_source_ranges.clone()).unwrap_or_default();
    if lists.is_empty() {
        lists.extend(
            annotations.iter().filter(|(key, _)| key.ends_with("-ranges")).map(|(_, list)| list.clone()),
        );
    }
    lists.iter().flat_map(|list| list.split(',')).filter_map(|range| range.trim().parse().ok()).collect()
}

/// Whether `list` holds nothing but ranges that lie inside the `allowed` ones.
fn is_within(list: &str, allowed: &[IpNet]) -> bool {
    list.split(',').all(|range| {
        range.trim().parse().is_ok_and(|range: IpNet| allowed.iter().any(|allowed| allowed.contains(&range)))
    })
}
