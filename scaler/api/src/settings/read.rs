//! Turns the settings document into [`Settings`], or says what is wrong with it.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{Gate, Settings, table};
use crate::{Findings, closest};

const DOMAINS: &str = "domains";
/// Knative's ConfigMaps keep their documentation under this key.
const EXAMPLE: &str = "_example";

impl Settings {
    /// Reads the document. A key that is absent or null keeps its default; an unknown one is refused.
    pub fn from_document(document: &Map<String, Value>) -> Result<Self, Findings> {
        let mut settings = Self::default();
        let mut findings = Findings::default();
        for (key, value) in document.iter().filter(|(key, value)| *key != EXAMPLE && !value.is_null()) {
            settings.set(key, value, &mut findings);
        }
        if findings.is_ok() {
            settings.check_agreement(&mut findings);
        }
        if findings.is_ok() { Ok(settings) } else { Err(findings) }
    }

    /// Every key that the document may have.
    pub fn keys() -> impl Iterator<Item = &'static str> {
        let gates = Gate::ALL.iter().map(|gate| gate.key());
        table::KEYS.iter().map(|(key, _)| *key).chain([DOMAINS]).chain(gates)
    }

    fn set(&mut self, key: &str, value: &Value, findings: &mut Findings) {
        if key == DOMAINS {
            return self.set_domains(value, findings);
        }
        let text = text_of(value);
        let outcome = if let Some((_, set)) = table::KEYS.iter().find(|(known, _)| *known == key) {
            text.as_deref().ok_or_else(|| "a single value".to_owned()).and_then(|text| set(self, text))
        } else if let Some(&gate) = Gate::ALL.iter().find(|gate| gate.key() == key) {
            table::gate(text.as_deref().unwrap_or_default()).map(|enabled| self.features.set(gate, enabled))
        } else {
            let fix = closest(key, Self::keys())
                .map_or("remove it; docs/settings.md lists the settings".into(), |key| {
                    format!("did you mean {key:?}?")
                });
            return findings.error(key, "unknown setting", fix);
        };
        if let Err(expected) = outcome {
            findings.invalid(key, format_args!("{value}"), &expected);
        }
    }

    fn set_domains(&mut self, value: &Value, findings: &mut Findings) {
        const SHAPE: &str = "the form `example.com: {selector: {label: value}}`";
        let Some(domains) = value.as_object() else {
            return findings.invalid(DOMAINS, format_args!("{value}"), SHAPE);
        };
        for (domain, entry) in domains {
            let path = format!("{DOMAINS}[{domain}]");
            match (table::host(domain), selector_of(entry)) {
                (Ok(domain), Some(selector)) => drop(self.network.domains.insert(domain, selector)),
                (Err(expected), _) => findings.invalid(path, domain, &expected),
                (_, None) => findings.invalid(path, format_args!("{entry}"), SHAPE),
            }
        }
    }

    /// Refuses values that are each valid but contradict one another.
    fn check_agreement(&self, findings: &mut Findings) {
        let Self { autoscaler, defaults, gc, .. } = self;
        let unlimited = |count: u32| if count == 0 { u64::MAX } else { count.into() };
        let response_start = defaults.response_start_timeout.unwrap_or_default();
        let mut at_most = |key: &str, value: u64, bound_key: &str, bound: u64| {
            if value > bound {
                let fix = format!("set {key} to {bound} or less, or raise {bound_key}");
                findings.error(key, format!("{key} exceeds {bound_key}"), fix);
            }
        };
        at_most("min-scale", autoscaler.min_scale.into(), "max-scale", unlimited(autoscaler.max_scale));
        at_most(
            "max-scale",
            unlimited(autoscaler.max_scale),
            "max-scale-limit",
            unlimited(autoscaler.max_scale_limit),
        );
        let (timeout, max_timeout) = (defaults.timeout.as_secs(), defaults.max_timeout.as_secs());
        at_most("revision-timeout-seconds", timeout, "max-revision-timeout-seconds", max_timeout);
        at_most(
            "revision-response-start-timeout-seconds",
            response_start.as_secs(),
            "revision-timeout-seconds",
            timeout,
        );
        at_most(
            "revision-idle-timeout-seconds",
            defaults.idle_timeout.as_secs(),
            "revision-timeout-seconds",
            timeout,
        );
        let concurrency_limit = defaults.container_concurrency_max_limit.into();
        at_most(
            "container-concurrency",
            defaults.container_concurrency.into(),
            "container-concurrency-max-limit",
            concurrency_limit,
        );
        let most_kept = gc.max_non_active.map_or(u64::MAX, u64::from);
        at_most("min-non-active-revisions", gc.min_non_active.into(), "max-non-active-revisions", most_kept);
        if self.edge.proxy_protocol && self.edge.trusted_proxies.is_empty() {
            findings.error(
                "proxy-protocol",
                "no peer is trusted to use it",
                "list the load balancer under trusted-proxies",
            );
        }
        if autoscaler.initial_scale == 0 && !autoscaler.allow_zero_initial_scale {
            findings.error(
                "initial-scale",
                "0 is forbidden by allow-zero-initial-scale",
                "change one of the two",
            );
        }
    }
}

/// A scalar as text, or a list of them joined by commas.
fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        Value::Array(items) => Some(items.iter().map(text_of).collect::<Option<Vec<_>>>()?.join(",")),
        Value::Null | Value::Object(_) => None,
    }
}

fn selector_of(entry: &Value) -> Option<BTreeMap<String, String>> {
    let labels = entry.as_object().filter(|entry| entry.len() == 1)?.get("selector")?.as_object()?;
    labels.iter().map(|(key, value)| Some((key.clone(), text_of(value)?))).collect()
}
