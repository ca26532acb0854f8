//! The table of settings: the field that each key sets, and the parser of its value.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::external_backends::ExternalBackends;
use super::plugins::ExemptHost;
use super::template::Template;
use super::{SecurePodDefaults, Settings};
use crate::plugins::MAX_LISTED;
use crate::value::{self, Parsed, items, table};
use crate::{Class, Key, Source, names};

type Setter = fn(&mut Settings, &str) -> Parsed<()>;

/// Every key but the feature gates, `domains` and `capacity-groups`.
pub(super) const KEYS: &[(&str, Setter)] = table! { |settings, text|
    "domain" => settings.network.domain = host(text)?,
    "cluster-domain" => settings.network.cluster_domain = host(text)?,
    "domain-template" => settings.network.domain_template = Template::parse_domain(text)?,
    "tag-template" => settings.network.tag_template = Template::parse_tag(text)?,
    "default-external-scheme" => settings.network.default_external_scheme = scheme(text)?,
    "autocreate-cluster-domain-claims" => settings.network.autocreate_cluster_domain_claims = value::boolean(text)?,
    "rollout-duration" => settings.network.rollout_duration = seconds(text, 0).or_else(|_| value::whole_seconds(text))?,
    "shared-hosts" => settings.network.shared_hosts = items(text).map(host_pattern).collect::<Parsed<_>>()?,
    "publish-addresses" => settings.network.publish_addresses = items(text).map(address).collect::<Parsed<_>>()?,
    "shared-gateway" => settings.network.shared_gateway = optional("", text, gateway)?,
    "gateway-excluded-annotations" => settings.network.gateway_excluded_annotations = list(text),
    "gateway-address-ranges" =>
        settings.network.gateway_address_ranges = optional("", text, value::ranges)?.unwrap_or_default(),
    "external-backends" => settings.network.external_backends = ExternalBackends::parse(text)?,
    "acme-directory" => settings.acme.directory = optional("", text, acme_directory)?,
    "acme-email" => settings.acme.email = optional("", text, email)?,
    "acme-ca-certificates" => settings.acme.ca_certificates = certificates(text)?,
    "acme-max-hosts-per-namespace" => settings.acme.max_hosts_per_namespace = value::count(text)?,
    "default-certificate" => settings.tls.default_certificate = Some(Source::parse(text)?),
    "certificates" => settings.tls.certificates = items(text).map(Source::parse).collect::<Parsed<_>>()?,
    "http-protocol" => settings.tls.redirect = value::redirected(text)?,
    "https-port" => settings.edge.https_port = Some(text.parse().ok().filter(|&port| port > 0).ok_or("a port")?),
    "hsts-max-age" => settings.edge.hsts_max_age = value::count(text)?,
    "hsts-include-subdomains" => settings.edge.hsts_include_subdomains = value::boolean(text)?,
    "trusted-proxies" => settings.edge.trusted_proxies = optional("", text, value::ranges)?.unwrap_or_default(),
    "proxy-protocol" => settings.edge.proxy_protocol = value::boolean(text)?,
    "max-connections" => settings.edge.max_connections = value::count_at_least(text, 1)?,
    "max-connections-per-client" => settings.edge.max_connections_per_client = value::count(text)?,
    "compression" => settings.edge.compression = value::boolean(text)?,
    "compression-encodings" => settings.edge.compression_encodings = encodings(text)?,
    "default-plugins" => settings.plugins.defaults = default_plugins(text)?,
    "default-plugins-exempt-hosts" => settings.plugins.exempt_hosts = items(text).map(exempt_host).collect::<Parsed<_>>()?,
    "tracing-endpoint" => settings.logging.tracing_endpoint = optional("", text, collector_url)?,
    "tracing-sampling-rate" => settings.logging.tracing_sampling_rate = Some(value::between(text, 0.0, 1.0)?),
    "max-held" => settings.holding.max_held = value::count_at_least(text, 1)?,
    "max-held-total" => settings.holding.max_held_total = value::count_at_least(text, 1)?,
    "stop-page" => settings.sleep.stop_page = Some(value::qualified_name(text)?),
    "no-wake-paths" => settings.sleep.no_wake.paths = value::no_wake_paths(text)?,
    "no-wake-user-agents" => settings.sleep.no_wake.user_agents = value::no_wake_patterns(text)?,
    "waiting-page-delay" => settings.sleep.waiting_page_delay = value::waiting_page_delay(text)?,
    "logging.enable-request-log" => settings.logging.enable_request_log = value::boolean(text)?,
    "pod-autoscaler-class" => settings.autoscaler.class = Class::parse(text)?,
    "container-concurrency-target-default" => settings.autoscaler.concurrency_target = value::target(text)?,
    "requests-per-second-target-default" => settings.autoscaler.rps_target = value::target(text)?,
    "container-concurrency-target-percentage" => settings.autoscaler.concurrency_utilization = Some(fraction(text)?),
    "min-scale" => settings.autoscaler.min_scale = value::count(text)?,
    "max-scale" => settings.autoscaler.max_scale = value::count(text)?,
    "max-scale-limit" => settings.autoscaler.max_scale_limit = value::count(text)?,
    "initial-scale" => settings.autoscaler.initial_scale = value::count(text)?,
    "allow-zero-initial-scale" => settings.autoscaler.allow_zero_initial_scale = value::boolean(text)?,
    "stable-window" => settings.autoscaler.stable_window = value::window(text)?,
    "panic-window-percentage" => settings.autoscaler.panic_window_percentage = value::percentage(text)?,
    "panic-threshold-percentage" => settings.autoscaler.panic_threshold_percentage = value::panic_threshold(text)?,
    "max-scale-up-rate" => settings.autoscaler.max_scale_up_rate = rate(text)?,
    "max-scale-down-rate" => settings.autoscaler.max_scale_down_rate = rate(text)?,
    "scale-down-delay" => settings.autoscaler.scale_down_delay = value::whole_seconds(text)?,
    "scale-to-zero-pod-retention-period" => settings.autoscaler.retention = value::any_duration(text)?,
    "scale-to-zero-grace-period" => settings.autoscaler.grace = value::positive_duration(text)?,
    "enable-scale-to-zero" => settings.autoscaler.enable_scale_to_zero = value::boolean(text)?,
    "target-burst-capacity" => settings.autoscaler.burst_capacity = value::burst_capacity(text)?,
    "revision-timeout-seconds" => settings.defaults.timeout = seconds(text, 1)?,
    "max-revision-timeout-seconds" => settings.defaults.max_timeout = seconds(text, 1)?,
    "revision-response-start-timeout-seconds" => settings.defaults.response_start_timeout = Some(seconds(text, 0)?),
    "revision-idle-timeout-seconds" => settings.defaults.idle_timeout = seconds(text, 0)?,
    "container-concurrency" => settings.defaults.container_concurrency = value::count(text)?,
    "container-concurrency-max-limit" =>
        settings.defaults.container_concurrency_max_limit = value::count_at_least(text, 1)?,
    "allow-container-concurrency-zero" => settings.defaults.allow_container_concurrency_zero = value::boolean(text)?,
    "enable-service-links" => settings.defaults.enable_service_links = optional("default", text, value::boolean)?,
    "retain-since-create-time" => settings.gc.retain_since_create = optional("disabled", text, value::any_duration)?,
    "retain-since-last-active-time" =>
        settings.gc.retain_since_last_active = optional("disabled", text, value::any_duration)?,
    "min-non-active-revisions" => settings.gc.min_non_active = value::count(text)?,
    "max-non-active-revisions" => settings.gc.max_non_active = optional("disabled", text, value::count)?,
    "progress-deadline" => settings.deployment.progress_deadline = value::deadline(text)?,
    "registries-skipping-tag-resolving" => settings.deployment.registries_skipping_tag_resolving = list(text),
    "registries-using-plain-http" => settings.deployment.registries_using_plain_http = list(text),
    "registry-ca-certificates" => settings.deployment.registry_ca_certificates = certificates(text)?,
    "secure-pod-defaults" => settings.features.secure_pod_defaults = secure_pod_defaults(text)?,
    "revision-cpu-request" => set_quantity(&mut settings.defaults.requests, "cpu", text)?,
    "revision-memory-request" => set_quantity(&mut settings.defaults.requests, "memory", text)?,
    "revision-ephemeral-storage-request" => set_quantity(&mut settings.defaults.requests, "ephemeral-storage", text)?,
    "revision-cpu-limit" => set_quantity(&mut settings.defaults.limits, "cpu", text)?,
    "revision-memory-limit" => set_quantity(&mut settings.defaults.limits, "memory", text)?,
    "revision-ephemeral-storage-limit" => set_quantity(&mut settings.defaults.limits, "ephemeral-storage", text)?,
};

pub(super) fn host(text: &str) -> Parsed<String> {
    let host = text.trim_end_matches('.').to_ascii_lowercase();
    names::is_host(&host).then_some(host).ok_or_else(|| "a domain name, such as example.com".into())
}

fn host_pattern(text: &str) -> Parsed<String> {
    match text.strip_prefix("*.") {
        Some(domain) => host(domain).map(|domain| format!("*.{domain}")),
        None if text == "*" => Ok(text.into()),
        None => host(text),
    }
}

fn address(text: &str) -> Parsed<String> {
    let ip = text.parse::<std::net::IpAddr>().map(|ip| ip.to_string());
    ip.or_else(|_| host(text)).map_err(|_| "IP addresses or host names".into())
}

fn gateway(text: &str) -> Parsed<Key> {
    value::qualified_name(text).map_err(|_| "a Gateway as NAMESPACE/NAME".into())
}

fn default_plugins(text: &str) -> Parsed<Vec<Key>> {
    let keys = items(text).map(value::qualified_name).collect::<Parsed<Vec<_>>>().ok();
    keys.filter(|keys| keys.len() <= MAX_LISTED)
        .ok_or_else(|| format!("up to {MAX_LISTED} Plugins, each as NAMESPACE/NAME"))
}

fn exempt_host(text: &str) -> Parsed<ExemptHost> {
    let (namespace, host) =
        text.split_once('/').map_or((None, text), |(namespace, host)| (Some(namespace), host));
    match host_pattern(host) {
        Ok(host) if namespace.is_none_or(names::is_label) => {
            Ok(ExemptHost { namespace: namespace.map(String::from), host })
        }
        _ => Err("hosts, each as HOST or NAMESPACE/HOST, such as id.example.com".into()),
    }
}

fn collector_url(text: &str) -> Parsed<String> {
    let is_url =
        text.parse::<http::Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")));
    is_url.then(|| text.into()).ok_or_else(|| "a URL, such as http://collector:4318/v1/traces".into())
}

fn acme_directory(text: &str) -> Parsed<String> {
    let is_url = text.parse::<http::Uri>().is_ok_and(|url| url.scheme_str() == Some("https"));
    is_url
        .then(|| text.into())
        .ok_or_else(|| "a URL, such as https://acme-v02.api.letsencrypt.org/directory".into())
}

fn email(text: &str) -> Parsed<String> {
    let is_address =
        text.split_once('@').is_some_and(|(user, domain)| !user.is_empty() && host(domain).is_ok());
    is_address.then(|| text.into()).ok_or_else(|| "an address, such as ops@example.com".into())
}

fn encodings(text: &str) -> Parsed<Vec<String>> {
    let known = items(text).map(|item| matches!(item, "gzip" | "zstd" | "br").then(|| item.to_owned()));
    let all = known.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
    all.ok_or_else(|| "any of gzip, zstd and br".into())
}

pub(super) fn gate(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "enabled" | "allowed" | "true" => Ok(true),
        "disabled" | "false" => Ok(false),
        _ => Err("enabled or disabled".into()),
    }
}

fn secure_pod_defaults(text: &str) -> Parsed<SecurePodDefaults> {
    match gate(text) {
        Ok(true) => Ok(SecurePodDefaults::Enabled),
        Ok(false) => Ok(SecurePodDefaults::Disabled),
        Err(_) if text.eq_ignore_ascii_case("AllowRootBounded") => Ok(SecurePodDefaults::AllowRootBounded),
        Err(_) => Err("enabled, AllowRootBounded or disabled".into()),
    }
}

fn scheme(text: &str) -> Parsed<String> {
    let scheme = text.to_ascii_lowercase();
    matches!(scheme.as_str(), "http" | "https").then_some(scheme).ok_or_else(|| "http or https".into())
}

/// Parses a percentage into a fraction. As in Knative, a value of 1 or less is taken to be a fraction already.
fn fraction(text: &str) -> Parsed<f64> {
    let number = value::number(text, "above 0 and at most 100", |number| number > 0.0 && number <= 100.0)?;
    Ok(if number <= 1.0 { number } else { number / 100.0 })
}

fn rate(text: &str) -> Parsed<f64> {
    value::number(text, "above 1", |number| number > 1.0)
}

fn seconds(text: &str, min: u32) -> Parsed<Duration> {
    value::count_at_least(text, min).map(|seconds| Duration::from_secs(seconds.into()))
}

fn certificates(text: &str) -> Parsed<String> {
    let is_pem = text.is_empty() || text.contains("-----BEGIN CERTIFICATE-----");
    is_pem.then(|| text.into()).ok_or_else(|| "certificates in PEM form".into())
}

fn list(text: &str) -> BTreeSet<String> {
    items(text).map(String::from).collect()
}

/// Returns `None` if `text` is `word`, which turns the setting off. Otherwise parses `text`.
fn optional<T>(word: &str, text: &str, parse: fn(&str) -> Parsed<T>) -> Parsed<Option<T>> {
    if text.eq_ignore_ascii_case(word) {
        return Ok(None);
    }
    parse(text)
        .map(Some)
        .map_err(|expected| format!("{expected}, or {}", if word.is_empty() { "nothing" } else { word }))
}

fn set_quantity(amounts: &mut BTreeMap<String, Quantity>, name: &str, text: &str) -> Parsed<()> {
    value::quantity(text)?;
    amounts.insert(name.into(), Quantity(text.into()));
    Ok(())
}
