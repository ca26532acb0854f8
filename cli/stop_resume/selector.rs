//! Kubernetes' label selectors, evaluated in the CLI so that they mean the same on both back ends.

use std::collections::BTreeMap;
use std::str::FromStr;

#[derive(Clone, Debug)]
pub(super) struct Selector(Vec<Requirement>);

#[derive(Clone, Debug)]
struct Requirement {
    key: String,
    /// `None` only requires that the label exists.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Selector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }
}

/// An empty selector is refused: an unset shell variable must not stop a whole namespace.
impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut requirements = Vec::new();
        for part in split_outside_parentheses(text) {
            let requirement = Requirement::parse(part.trim())
                .ok_or_else(|| format!("{part:?} is not like a=b, a!=b, a, !a or \"a in (b,c)\""))?;
            requirements.push(requirement);
        }
        Ok(Self(requirements))
    }
}

impl Requirement {
    fn parse(text: &str) -> Option<Self> {
        if let Some((head, list)) = text.split_once('(') {
            let values = Some(list.strip_suffix(')')?);
            match head.trim_end().rsplit_once(' ')? {
                (key, "in") => Self::new(key, values),
                (key, "notin") => Self::new(key, values).map(Self::negate),
                _ => None,
            }
        } else if let Some((key, value)) = text.split_once("!=") {
            Self::new(key, Some(value)).map(Self::negate)
        } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
            Self::new(key, Some(value))
        } else if let Some(key) = text.strip_prefix('!') {
            Self::new(key, None).map(Self::negate)
        } else {
            Self::new(text, None)
        }
    }

    /// `values` is a comma-separated list. Returns `None` for characters that no label can have.
    fn new(key: &str, values: Option<&str>) -> Option<Self> {
        let key = key.trim().to_owned();
        let values: Option<Vec<_>> =
            values.map(|list| list.split(',').map(|value| value.trim().to_owned()).collect());
        let is_label_text =
            |text: &String| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        let is_valid = !key.is_empty() && is_label_text(&key) && values.iter().flatten().all(is_label_text);
        is_valid.then_some(Self { key, values, negated: false })
    }

    fn negate(self) -> Self {
        Self { negated: true, ..self }
    }

    fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let is_listed = |value| self.values.as_ref().is_none_or(|values| values.contains(value));
        let has_label = labels.get(&self.key).is_some_and(is_listed);
        if self.negated { !has_label } else { has_label }
    }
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
        let matches = |text: &str| text.parse::<Selector>().map(|selector| selector.matches(&labels)).ok();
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
