//! Kubernetes' label selectors.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::core::{Selector, SelectorExt};

/// Whether the labels match the selector. An invalid selector matches nothing.
pub fn selects(selector: &LabelSelector, labels: &BTreeMap<String, String>) -> bool {
    Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(labels))
}

/// Parses a selector in kubectl's syntax. An empty one is refused, because it would select everything.
pub fn parse_selector(text: &str) -> Result<LabelSelector, String> {
    let requirements = split_outside_parentheses(text).into_iter().map(|part| {
        parse_requirement(part.trim())
            .ok_or_else(|| format!("{part:?} is not like a=b, a!=b, a, !a or \"a in (b,c)\""))
    });
    Ok(LabelSelector { match_expressions: Some(requirements.collect::<Result<_, _>>()?), match_labels: None })
}

fn parse_requirement(text: &str) -> Option<LabelSelectorRequirement> {
    if let Some((head, list)) = text.split_once('(') {
        let values = Some(list.strip_suffix(')')?);
        match head.trim_end().rsplit_once(' ')? {
            (key, "in") => requirement(key, "In", values),
            (key, "notin") => requirement(key, "NotIn", values),
            _ => None,
        }
    } else if let Some((key, value)) = text.split_once("!=") {
        requirement(key, "NotIn", Some(value))
    } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
        requirement(key, "In", Some(value))
    } else if let Some(key) = text.strip_prefix('!') {
        requirement(key, "DoesNotExist", None)
    } else {
        requirement(text, "Exists", None)
    }
}

/// `values` is a comma-separated list. Returns `None` for characters that no label can have.
fn requirement(key: &str, operator: &str, values: Option<&str>) -> Option<LabelSelectorRequirement> {
    let key = key.trim().to_owned();
    let values: Option<Vec<_>> =
        values.map(|list| list.split(',').map(|value| value.trim().to_owned()).collect());
    let is_label_text = |text: &String| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    let is_valid = !key.is_empty() && is_label_text(&key) && values.iter().flatten().all(is_label_text);
    is_valid.then(|| LabelSelectorRequirement { key, operator: operator.into(), values })
}

/// Splits at commas, except those in a list such as `(a,b)`.
fn split_outside_parentheses(text: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut in_list = false;
    for (index, c) in text.char_indices() {
        match c {
            '(' => in_list = true,
            ')' => in_list = false,
            ',' if !in_list => {
                parts.push(&text[start..index]);
                start = index + 1;
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_match_as_in_kubectl() {
        let labels = [("team".into(), "shop".into()), ("tier".into(), "web".into())].into();
        let matches = |text: &str| parse_selector(text).map(|selector| selects(&selector, &labels)).ok();
        for text in ["team=shop", "team == shop,tier", "env!=prod", "!env", "tier in (db, web),env notin (a)"]
        {
            assert_eq!(matches(text), Some(true), "{text}");
        }
        for text in ["team=sho", "team=shop,env", "team!=shop", "!tier", "tier notin (db,web)", "env in (a)"]
        {
            assert_eq!(matches(text), Some(false), "{text}");
        }
        for text in ["", " ", "team=shop,", "=shop", "team shop", "team in (a", "team of (a)", "a=b=c"] {
            assert_eq!(matches(text), None, "{text}");
        }
    }
}
