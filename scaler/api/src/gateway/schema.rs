//! The checks that Gateway API's CRDs make in an API server, for files that no API server has seen.

use super::{GatewaySpec, GrpcMatch, HttpMatch, Listener, RouteFilter, RouteSpec, ValueMatch};
use crate::{Findings, Object, names};

const TEXT_MATCHES: [&str; 2] = ["Exact", "RegularExpression"];
const PATH_MATCHES: [&str; 3] = ["Exact", "PathPrefix", "RegularExpression"];
const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"];
/// The most host names and rules of a route, and the most filters of a rule.
const MAX_ITEMS: usize = 16;
const MAX_TLS_HOSTNAMES: usize = 1024;
/// The most listeners of a Gateway or a ListenerSet.
pub const MAX_LISTENERS: usize = 64;
const MAX_WEIGHT: u32 = 1_000_000;

/// What an API server would refuse in a Gateway, a ListenerSet or a route. Any other object passes.
pub fn validate_schema(object: &Object) -> Findings {
    let mut findings = Findings::default();
    match object {
        Object::Gateway(gateway) => validate_gateway(&gateway.spec, &mut findings),
        Object::HttpRoute(route) => validate_route(&route.spec, validate_http_match, &mut findings),
        Object::GrpcRoute(route) => validate_route(&route.spec, validate_grpc_match, &mut findings),
        Object::ListenerSet(set) => validate_listeners(&set.spec.listeners, &mut findings),
        Object::TcpRoute(route) => validate_tcp_route(&route.spec, &mut findings),
        Object::TlsRoute(route) => validate_tls_route(&route.spec, &mut findings),
        _ => {}
    }
    findings
}

fn validate_gateway(spec: &GatewaySpec, findings: &mut Findings) {
    if spec.gateway_class_name.is_empty() {
        findings.error(
            "spec.gatewayClassName",
            "missing field",
            "add a line such as \"gatewayClassName: tidegate\"",
        );
    }
    validate_listeners(&spec.listeners, findings);
}

fn validate_listeners(listeners: &[Listener], findings: &mut Findings) {
    if listeners.is_empty() {
        findings.error("spec.listeners", "missing field", "add a listener");
    }
    validate_count(listeners.len(), MAX_LISTENERS, "spec.listeners".into(), findings);
    for (index, listener) in listeners.iter().enumerate().take(MAX_LISTENERS) {
        let at = format!("spec.listeners[{index}]");
        if !names::is_subdomain(&listener.name)
            || listeners[..index].iter().any(|other| other.name == listener.name)
        {
            findings.invalid(
                format!("{at}.name"),
                &listener.name,
                "a name in lower case that no other listener has",
            );
        }
        if listener.port == 0 {
            findings.invalid(format!("{at}.port"), listener.port, "a port from 1 to 65535");
        }
        if let Some(name) = &listener.hostname {
            validate_hostname(name, format!("{at}.hostname"), findings);
        }
        match (listener.protocol.as_str(), &listener.tls, &listener.hostname) {
            ("HTTP", Some(_), _) => findings.error(
                format!("{at}.tls"),
                "an HTTP listener has no TLS",
                "remove it, or use the protocol HTTPS",
            ),
            ("TCP", Some(_), _) => findings.error(
                format!("{at}.tls"),
                "a TCP listener has no TLS",
                "remove it, or use the protocol TLS",
            ),
            ("TCP", _, Some(_)) => findings.error(
                format!("{at}.hostname"),
                "TCP carries no host name",
                "remove it, or use the protocol TLS",
            ),
            ("TLS", None, _) => findings.error(
                format!("{at}.tls"),
                "missing field",
                "set its mode to Passthrough or Terminate",
            ),
            _ => {}
        }
        let from = listener.allowed_routes.namespaces.from.as_deref();
        validate_choice(
            from,
            &["All", "Same", "Selector"],
            format!("{at}.allowedRoutes.namespaces.from"),
            findings,
        );
    }
}

fn validate_route<M: Default>(
    spec: &RouteSpec<M>,
    validate_match: fn(&M, &str, &mut Findings),
    findings: &mut Findings,
) {
    validate_count(spec.hostnames.len(), MAX_ITEMS, "spec.hostnames".into(), findings);
    validate_hostnames_and_rules(spec, validate_match, findings);
}

fn validate_tcp_route<M: Default>(spec: &RouteSpec<M>, findings: &mut Findings) {
    if !spec.hostnames.is_empty() {
        findings.error("spec.hostnames", "TCP carries no host name", "remove it, or use a TLSRoute");
    }
    validate_hostnames_and_rules(spec, |_, _, _| {}, findings);
}

fn validate_tls_route<M: Default>(spec: &RouteSpec<M>, findings: &mut Findings) {
    validate_count(spec.hostnames.len(), MAX_TLS_HOSTNAMES, "spec.hostnames".into(), findings);
    validate_hostnames_and_rules(spec, |_, _, _| {}, findings);
}

fn validate_hostnames_and_rules<M: Default>(
    spec: &RouteSpec<M>,
    validate_match: fn(&M, &str, &mut Findings),
    findings: &mut Findings,
) {
    validate_count(spec.rules.len(), MAX_ITEMS, "spec.rules".into(), findings);
    for (index, name) in spec.hostnames.iter().enumerate() {
        validate_hostname(name, format!("spec.hostnames[{index}]"), findings);
    }
    for (index, rule) in spec.rules.iter().enumerate() {
        let at = format!("spec.rules[{index}]");
        for (index, given) in rule.matches.iter().enumerate() {
            validate_match(given, &format!("{at}.matches[{index}]"), findings);
        }
        validate_filters(&rule.filters, &at, findings);
        if !rule.backend_refs.is_empty()
            && rule.filters.iter().any(|filter| filter.request_redirect.is_some())
        {
            findings.error(
                format!("{at}.backendRefs"),
                "a rule that redirects has no back ends",
                "remove them",
            );
        }
        for (index, backend) in rule.backend_refs.iter().enumerate() {
            let at = format!("{at}.backendRefs[{index}]");
            if backend.to.group_and_kind("", "Service") == ("", "Service") && backend.to.port.is_none() {
                findings.error(format!("{at}.port"), "missing field", "give the Service's port");
            }
            if let Some(weight) = backend.weight.filter(|weight| *weight > MAX_WEIGHT) {
                findings.invalid(format!("{at}.weight"), weight, "a weight of up to 1000000");
            }
            validate_filters(&backend.filters, &at, findings);
        }
        for (field, text) in
            [("request", &rule.timeouts.request), ("backendRequest", &rule.timeouts.backend_request)]
        {
            if let Some(text) = text.as_ref().filter(|text| !is_duration(text)) {
                findings.invalid(
                    format!("{at}.timeouts.{field}"),
                    text,
                    "whole numbers of h, m, s or ms, such as 1m30s",
                );
            }
        }
    }
}

fn validate_http_match(given: &HttpMatch, at: &str, findings: &mut Findings) {
    if let Some(path) = &given.path {
        validate_choice(path.type_.as_deref(), &PATH_MATCHES, format!("{at}.path.type"), findings);
        let is_unfit = |text: &&String| {
            !text.starts_with('/') || ["//", "/./", "/../", "#"].iter().any(|part| text.contains(part))
        };
        if let Some(text) = path
            .value
            .as_ref()
            .filter(is_unfit)
            .filter(|_| path.type_.as_deref() != Some("RegularExpression"))
        {
            findings.invalid(
                format!("{at}.path.value"),
                text,
                "a path that starts with /, and has no //, dot segment or #",
            );
        }
    }
    validate_choice(given.method.as_deref(), &METHODS, format!("{at}.method"), findings);
    validate_values(&given.headers, &format!("{at}.headers"), findings);
    validate_values(&given.query_params, &format!("{at}.queryParams"), findings);
}

fn validate_grpc_match(given: &GrpcMatch, at: &str, findings: &mut Findings) {
    let type_ = given.method.as_ref().and_then(|method| method.type_.as_deref());
    validate_choice(type_, &TEXT_MATCHES, format!("{at}.method.type"), findings);
    validate_values(&given.headers, &format!("{at}.headers"), findings);
}

fn validate_values(matches: &[ValueMatch], at: &str, findings: &mut Findings) {
    for (index, given) in matches.iter().enumerate() {
        validate_choice(given.type_.as_deref(), &TEXT_MATCHES, format!("{at}[{index}].type"), findings);
        if !names::is_header(&given.name, "") {
            findings.invalid(
                format!("{at}[{index}].name"),
                &given.name,
                "a name with no spaces or separators",
            );
        }
    }
}

fn validate_filters(filters: &[RouteFilter], at: &str, findings: &mut Findings) {
    validate_count(filters.len(), MAX_ITEMS, format!("{at}.filters"), findings);
    for (index, filter) in filters.iter().enumerate().take(MAX_ITEMS) {
        let is_repeatable =
            matches!(filter.type_.as_str(), "RequestMirror" | "ExtensionRef" | "ExternalAuth");
        if !is_repeatable && filters[..index].iter().any(|other| other.type_ == filter.type_) {
            findings.error(
                format!("{at}.filters[{index}]"),
                format!("{:?} is there twice", filter.type_),
                "merge the two",
            );
        }
    }
    if filters.iter().any(|filter| filter.request_redirect.is_some())
        && filters.iter().any(|filter| filter.url_rewrite.is_some())
    {
        findings.error(
            format!("{at}.filters"),
            "it both redirects and rewrites",
            "remove one of the two filters",
        );
    }
}

fn validate_count(count: usize, max: usize, at: String, findings: &mut Findings) {
    if count > max {
        findings.error(at, format!("it may have {max} entries, and has {count}"), "split the object");
    }
}

fn validate_hostname(name: &str, at: String, findings: &mut Findings) {
    if !names::is_subdomain(name.strip_prefix("*.").unwrap_or(name)) {
        findings.invalid(at, name, "a host name in lower case, with no port; it may start with *.");
    }
}

fn validate_choice(given: Option<&str>, choices: &[&str], at: String, findings: &mut Findings) {
    if let Some(given) = given.filter(|given| !choices.contains(given)) {
        findings.invalid(at, given, &format!("one of {}", choices.join(", ")));
    }
}

/// Gateway API takes Go's durations without signs, fractions and the smaller units.
fn is_duration(text: &str) -> bool {
    text.ends_with(['h', 'm', 's'])
        && text.chars().all(|character| character.is_ascii_digit() || "hms".contains(character))
        && crate::duration::parse(text).is_some()
}
