//! Joins what the ConfigMaps ask for into one valid settings document.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use tidegate_api::Settings;

use crate::Compatibility::{Different, Refused, Supported};
use crate::Remark;
use crate::plan::{InputId, Plan};
use crate::proposal::Proposal;

/// The settings that one input asks for, and the remarks on its other keys.
pub(crate) struct Reading {
    pub input: InputId,
    pub proposals: Vec<Proposal>,
    pub remarks: Vec<Remark>,
}

pub(crate) fn decide(
    plan: &mut Plan,
    readings: Vec<Reading>,
    cluster_domain: Option<&str>,
    given: &Map<String, Value>,
) -> (Map<String, Value>, Settings) {
    let proposals = readings.iter().flat_map(|reading| &reading.proposals);
    let mut document: Map<_, _> =
        proposals.map(|proposal| (proposal.setting.clone(), proposal.value.clone())).collect();
    if let Some(domain) =
        cluster_domain.filter(|domain| *domain != Settings::default().network.cluster_domain)
    {
        document.insert("cluster-domain".into(), domain.into());
    }
    document.extend(given.clone());
    let (settings, refusals) = remove_refused_keys(&mut document);

    for Reading { input, proposals, mut remarks } in readings {
        for Proposal { setting, value, subject, note } in proposals {
            remarks.push(match (refusals.get(&setting), document.get(&setting)) {
                (Some(why), _) => Remark::new(Refused, subject, why),
                (_, Some(used)) if *used != value => {
                    let winner =
                        if given.contains_key(&setting) { "--settings" } else { "a later ConfigMap" };
                    Remark::new(Different, subject, format!("{winner} sets {setting} to {used}"))
                }
                _ => Remark::new(Supported, subject, note),
            });
        }
        remarks.sort_by(|a, b| a.subject.cmp(&b.subject));
        plan.report(input, remarks);
    }
    (document, settings)
}

/// Removes keys from the document until it is valid. Returns the settings, and the reason for each removed key.
fn remove_refused_keys(document: &mut Map<String, Value>) -> (Settings, BTreeMap<String, String>) {
    let mut refusals = BTreeMap::new();
    loop {
        let errors = match Settings::from_document(document) {
            Ok(settings) => return (settings, refusals),
            Err(findings) => findings.errors,
        };
        if let Some(error) = errors.first() {
            // When two settings conflict, the error may name one that is at its default and so is not in the
            // document. Then remove the other, which the message mentions.
            let blamed = document.get_key_value(&error.path).map(|(key, _)| key);
            let named =
                || document.keys().filter(|key| error.to_string().contains(*key)).max_by_key(|key| key.len());
            if let Some(key) = blamed.or_else(named).or(document.keys().next()).cloned() {
                document.remove(&key);
                refusals.insert(key, Remark::from_finding(Refused, error).note);
            }
        }
    }
}
