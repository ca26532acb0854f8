//! Converts Knative's `config-domain`, whose keys are domains and whose values are YAML.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use tidegate_api::Settings;

use crate::Compatibility::{Different, Refused};
use crate::Remark;
use crate::proposal::Proposal;

/// Proposes the settings `domain` and `domains`. Each key that ends up in neither gets a remark.
pub(crate) fn read(data: &BTreeMap<&String, &Value>, cluster_domain: &str) -> (Vec<Proposal>, Vec<Remark>) {
    let (mut default, mut selected, mut remarks) = (None, Map::new(), Vec::new());
    for (&domain, value) in data {
        match (selector(domain, value), default) {
            (Err(why), _) => remarks.push(Remark::new(Refused, domain, why)),
            (Ok(Some(selector)), _) => {
                selected.insert(domain.clone(), json!({"selector": selector}));
            }
            // Knative, too, takes the first by name.
            (Ok(None), None) => default = Some(domain),
            (Ok(None), Some(first)) => {
                remarks.push(Remark::new(
                    Different,
                    domain,
                    format!("has no effect: {first} is the default domain"),
                ));
            }
        }
    }
    let proposal = |setting: &str, value: Value, subject: &str, note: &str| Proposal {
        setting: setting.into(),
        value,
        subject: subject.into(),
        note: note.into(),
    };
    let cluster_local = format!("svc.{cluster_domain}");
    let default = match default {
        Some(domain) => proposal("domain", json!(domain), domain, "becomes domain"),
        None => proposal(
            "domain",
            json!(cluster_local),
            &cluster_local,
            "becomes domain, so that nothing turns public",
        ),
    };
    let others =
        selected.keys().map(|domain| proposal("domains", json!(selected), domain, "becomes one of domains"));
    (others.chain([default]).collect(), remarks)
}

/// Parses a domain's selector. Returns `None` for a domain that applies to every Route. Each domain is validated
/// alone, so that a bad one does not get the others refused.
fn selector(domain: &str, value: &Value) -> Result<Option<Value>, String> {
    const SHAPE: &str = "expected nothing, or YAML text such as \"selector: {label: value}\"";
    let entry = match value {
        Value::Null => Value::Null,
        Value::String(text) => serde_saphyr::from_str(text).map_err(|_| SHAPE)?,
        _ => return Err(SHAPE.into()),
    };
    if !(entry.is_null() || entry.is_object()) {
        return Err(SHAPE.into());
    }
    let selector = if entry["selector"].is_null() { json!({}) } else { entry["selector"].clone() };
    let alone = Map::from_iter([("domains".into(), json!({domain: {"selector": selector}}))]);
    match Settings::from_document(&alone) {
        Ok(_) => Ok((selector != json!({})).then_some(selector)),
        Err(findings) => {
            Err(findings.errors.iter().map(|error| Remark::from_finding(Refused, error).note).collect())
        }
    }
}
