//! Annotations with which other controllers and platforms restrict access. Tidegate does not read them.

use crate::{Finding, Kind, Object, keys};

/// The prefixes of other ingress controllers' annotations.
const CONTROLLERS: [&str; 14] = [
    "alb.ingress.kubernetes.io",
    "appgw.ingress.kubernetes.io",
    "haproxy-ingress.github.io",
    "haproxy.org",
    "haproxy.router.openshift.io",
    "higress.io",
    "ingress.kubernetes.io",
    "ingress.pomerium.io",
    "k8s.apisix.apache.org",
    "konghq.com",
    "nginx.com",
    "nginx.org",
    "traefik.ingress.kubernetes.io",
    "zalando.org",
];
/// Parts of the names of those that restrict access, or that run something which may.
const PROTECTIVE: [&str; 19] = [
    "allow-list",
    "allowed",
    "allowlist",
    "auth",
    "blacklist",
    "blocklist",
    "cidrs",
    "deny",
    "filter",
    "jwt",
    "middlewares",
    "plugin",
    "policy",
    "policies",
    "security-groups",
    "snippet",
    "tls.options",
    "waf",
    "whitelist",
];

/// A finding for each annotation of `object` whose protection would be lost.
pub fn unread_protections(object: &Object) -> Vec<Finding> {
    let meta = object.meta();
    let is_cluster_local = keys::label(meta, keys::VISIBILITY) == Some(keys::CLUSTER_LOCAL);
    let fix = |key: &str, value: &str| match (object.kind(), key.split_once('/')?) {
        (Kind::Service, ("run.googleapis.com", "ingress")) if value != "all" && !is_cluster_local => {
            Some(format!("add the label {}: {}", keys::VISIBILITY, keys::CLUSTER_LOCAL))
        }
        (Kind::Service, ("run.googleapis.com", "iap-enabled")) if value == "true" => {
            Some("put an oidc Plugin in its place".into())
        }
        (Kind::Ingress, (prefix, name))
            if CONTROLLERS.contains(&prefix) && PROTECTIVE.iter().any(|part| name.contains(part)) =>
        {
            Some("put a Plugin or ingress-nginx's annotation in its place".into())
        }
        _ => None,
    };
    let finding = |(key, value): (&String, &String)| {
        let message = "Tidegate does not read it, so whatever it protects would be open";
        Some(Finding::new(format!("metadata.annotations[{key}]"), message, fix(key, value)?))
    };
    meta.annotations.iter().flatten().filter_map(finding).collect()
}
