//! Reads Knative's `config-*` ConfigMaps.

use std::collections::BTreeMap;

use serde_json::Value;
use tidegate_api::Settings;

use crate::Compatibility::{Different, Refused};
use crate::plan::Plan;
use crate::proposal::Proposal;
use crate::settings::Reading;
use crate::{Input, Remark, domains};

/// Where Knative's ConfigMaps keep their documentation.
const EXAMPLE: &str = "_example";

/// Knative's defaults that are stricter than ours, as ConfigMap, key and value. They are written out, so that a
/// migration exposes nothing that was closed before.
const STRICTER_DEFAULTS: [(&str, &str, &str); 2] = [
    ("config-network", "autocreate-cluster-domain-claims", "false"),
    ("config-features", "tag-header-based-routing", "disabled"),
];

const OWN_CERTIFICATES: &str =
    "Tidegate orders certificates itself; turn this off, and use the setting acme-directory";
const PLAIN_INSIDE: &str = "requests inside the cluster are not encrypted";
/// Security features that have no equivalent, each with what would be lost. One that is turned on is refused.
const SECURITY_FEATURES: &[(&str, &str)] = &[
    ("external-domain-tls", OWN_CERTIFICATES),
    ("auto-tls", OWN_CERTIFICATES),
    ("cluster-local-domain-tls", PLAIN_INSIDE),
    ("system-internal-tls", PLAIN_INSIDE),
    ("internal-encryption", PLAIN_INSIDE),
    ("cluster-cert-secret", PLAIN_INSIDE),
    ("certs-secret-name", "name this TLS Secret for each host that it covers"),
    ("extauthz-host", "requests would reach the apps without this authorisation"),
    ("runtime-class-name", "pods would get the default runtime; set runtimeClassName in each template"),
];

/// Why other keys have no equivalent, by their prefix.
const REASONS: [(&str, &str); 7] = [
    ("queue", "app pods have no sidecar"),
    ("activator", "the gateway holds requests itself"),
    ("ingress", "Tidegate is the only ingress"),
    ("metrics", "Prometheus scrapes the admin port"),
    ("request-metrics", "Prometheus scrapes the admin port"),
    ("loglevel", "RUST_LOG chooses what is logged"),
    ("zap", "RUST_LOG chooses what is logged"),
];

pub(crate) fn read_all(plan: &Plan, knative: &str, cluster_domain: Option<&str>) -> Vec<Reading> {
    let default_domain = Settings::default().network.cluster_domain;
    let config_maps = plan.inputs.iter().enumerate().filter(|(_, input)| input.is_knatives_config(knative));
    let reading = |(input, config_map)| {
        let (proposals, remarks) = read(config_map, cluster_domain.unwrap_or(&default_domain));
        Reading { input, proposals, remarks }
    };
    config_maps.map(reading).collect()
}

/// The settings that a ConfigMap asks for, and remarks on its other keys.
fn read(config_map: &Input, cluster_domain: &str) -> (Vec<Proposal>, Vec<Remark>) {
    let name = config_map.key().name;
    let data = match &config_map.json["data"] {
        Value::Object(data) => data.iter().filter(|(key, _)| *key != EXAMPLE).collect(),
        Value::Null => BTreeMap::new(),
        _ => {
            return (
                Vec::new(),
                vec![Remark::new(Refused, "data", "expected a map; write one \"key: value\" a line")],
            );
        }
    };
    if name == "config-domain" {
        return domains::read(&data, cluster_domain);
    }
    let (mut proposals, mut remarks) = (Vec::new(), Vec::new());
    for (&key, &value) in &data {
        let setting = kebab_case(key);
        if setting != *key && data.contains_key(&setting) {
            remarks.push(Remark::new(Different, key, format!("has no effect: {setting} overrides it")));
        } else if Settings::keys().any(|known| known == setting) {
            let note = if setting == *key { String::new() } else { format!("becomes {setting}") };
            proposals.push(Proposal { setting, value: value.clone(), subject: key.clone(), note });
        } else {
            remarks.push(without_equivalent(key, &setting, value));
        }
    }
    for (_, key, value) in STRICTER_DEFAULTS.into_iter().filter(|(owner, ..)| *owner == name) {
        if proposals.iter().all(|proposal| proposal.setting != key) {
            let note = format!("is set to {value}, Knative's default");
            proposals.push(Proposal { setting: key.into(), value: value.into(), subject: key.into(), note });
        }
    }
    (proposals, remarks)
}

/// Converts a key to kebab case. Knative still reads some keys in camel case, such as `domainTemplate` and `autoTLS`.
fn kebab_case(key: &str) -> String {
    let mut spelling = String::new();
    let mut after_lower = false;
    for letter in key.chars() {
        if after_lower && letter.is_ascii_uppercase() {
            spelling.push('-');
        }
        spelling.push(letter.to_ascii_lowercase());
        after_lower = letter.is_ascii_lowercase();
    }
    spelling
}

fn without_equivalent(key: &str, spelling: &str, value: &Value) -> Remark {
    let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_ascii_lowercase());
    let is_on = !["", "null", "false", "disabled"].contains(&text.as_str());
    if let Some((_, loss)) = SECURITY_FEATURES.iter().find(|(feature, _)| is_on && *feature == spelling) {
        return Remark::new(Refused, key, format!("has no equivalent: {loss}"));
    }
    let reason = REASONS.iter().find(|(start, _)| spelling.starts_with(start));
    let reason = reason.map(|(_, reason)| format!(": {reason}")).unwrap_or_default();
    Remark::new(Different, key, format!("has no equivalent{reason}"))
}
