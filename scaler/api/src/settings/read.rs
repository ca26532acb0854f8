//! Turns the settings document into [`Settings`], or says what is wrong with it.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::scalar::scalar_text;
use super::{FeatureGate, Settings, capacity_groups, table};
use crate::value::Parsed;
use crate::{Findings, closest};

const DOMAINS: &str = "domains";
/// Knative's ConfigMaps keep their documentation under this key.
const EXAMPLE: &str = "_example";

impl Settings {
    /// Parses the settings document. A key that is absent or null keeps its default, and an unknown key is refused.
    /// Nested keys are read as one dotted key, because `helm --set a.b=c` produces nested keys.
    pub fn from_document(document: &Map<String, Value>) -> Result<Self, Findings> {
        Self::default().with_document(document)
    }

    /// Like [`Self::from_document`], with these settings as the defaults.
    pub fn with_document(self, document: &Map<String, Value>) -> Result<Self, Findings> {
        let (mut settings, mut findings) = (self, Findings::default());
        let is_group = |key: &str, _: &Map<String, Value>| {
            Self::keys().any(|known| known.strip_prefix(key).is_some_and(|rest| rest.starts_with('.')))
        };
        let mut seen = BTreeMap::new();
        for (key, value) in flatten(document, &is_group) {
            if key == EXAMPLE || value.is_null() {
                continue;
            }
            match seen.insert(key.clone(), value) {
                Some(other) if scalar_text(other) != scalar_text(value) => {
                    findings.error(
                        key,
                        "it has one value as a dotted key and another as nested keys",
                        "remove one",
                    );
                }
                _ => settings.set(&key, value, &mut findings),
            }
        }
        if findings.is_ok() {
            settings.check_consistency(&mut findings);
        }
        if findings.is_ok() { Ok(settings) } else { Err(findings) }
    }

    /// Every key that the document may have.
    pub fn keys() -> impl Iterator<Item = &'static str> {
        let gates = FeatureGate::ALL.iter().map(|gate| gate.key());
        table::KEYS.iter().map(|(key, _)| *key).chain([DOMAINS, capacity_groups::KEY]).chain(gates)
    }

    fn set(&mut self, key: &str, value: &Value, findings: &mut Findings) {
        if key == DOMAINS {
            return self.set_domains(value, findings);
        }
        if key == capacity_groups::KEY {
            self.capacity_groups = capacity_groups::read(value, findings);
            return;
        }
        let text = scalar_text(value);
        let outcome = if let Some((_, set)) = table::KEYS.iter().find(|(known, _)| *known == key) {
            text.as_deref().ok_or_else(|| "a single value".to_owned()).and_then(|text| set(self, text))
        } else if let Some(&gate) = FeatureGate::ALL.iter().find(|gate| gate.key() == key) {
            self.set_gate(gate, text.as_deref().unwrap_or_default())
        } else {
            let fix = closest(key, Self::keys())
                .map_or("remove it; docs/reference/settings.md lists the settings".into(), |key| {
                    format!("did you mean {key:?}?")
                });
            return findings.error(key, "unknown setting", fix);
        };
        if let Err(expected) = outcome {
            findings.invalid(key, format_args!("{value}"), &expected);
        }
    }

    fn set_gate(&mut self, gate: FeatureGate, text: &str) -> Parsed<()> {
        self.features.set(gate, table::gate(text)?);
        Ok(())
    }

    fn set_domains(&mut self, value: &Value, findings: &mut Findings) {
        const SHAPE: &str = "the form `example.com: {selector: {label: value}}`";
        let Some(domains) = value.as_object() else {
            return findings.invalid(DOMAINS, format_args!("{value}"), SHAPE);
        };
        // `helm --set` also splits a domain at its dots. Keep joining keys until the map that holds the selector.
        let is_part_of_name = |_: &str, entry: &Map<String, Value>| {
            !entry.is_empty() && !entry.contains_key("selector") && entry.values().all(Value::is_object)
        };
        for (domain, entry) in flatten(domains, &is_part_of_name) {
            let path = format!("{DOMAINS}[{domain}]");
            match (table::host(&domain), parse_selector(entry)) {
                (Ok(domain), Some(selector)) => {
                    self.network.domains.insert(domain, selector);
                }
                (Err(expected), _) => findings.invalid(path, domain, &expected),
                (_, None) => findings.invalid(path, format_args!("{entry}"), SHAPE),
            }
        }
    }

    /// Refuses values that are each valid but contradict one another.
    fn check_consistency(&self, findings: &mut Findings) {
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
        let max_kept = gc.max_non_active.map_or(u64::MAX, u64::from);
        at_most("min-non-active-revisions", gc.min_non_active.into(), "max-non-active-revisions", max_kept);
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

fn parse_selector(entry: &Value) -> Option<BTreeMap<String, String>> {
    let labels = entry.as_object().filter(|entry| entry.len() == 1)?.get("selector")?.as_object()?;
    let labels = flatten(labels, &|_, nested| !nested.is_empty());
    labels.into_iter().map(|(key, value)| Some((key, scalar_text(value)?))).collect()
}

/// Decides whether a key is only the first part of a dotted key, given the key and the map under it.
type Continues = dyn Fn(&str, &Map<String, Value>) -> bool;

/// Lists the entries of a map, and turns `a: {b: c}` into `a.b: c` wherever `continues` says so.
fn flatten<'v>(map: &'v Map<String, Value>, continues: &Continues) -> Vec<(String, &'v Value)> {
    let mut pending: Vec<_> = map.iter().rev().map(|(key, value)| (key.clone(), value)).collect();
    let mut entries = Vec::new();
    while let Some((key, value)) = pending.pop() {
        match value.as_object() {
            Some(nested) if continues(&key, nested) => {
                pending.extend(nested.iter().rev().map(|(rest, value)| (format!("{key}.{rest}"), value)));
            }
            _ => entries.push((key, value)),
        }
    }
    entries
}
