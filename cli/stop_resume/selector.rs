//! Kubernetes' label selectors, read here so that both back ends choose alike.

use std::collections::BTreeMap;
use std::str::FromStr;

#[derive(Clone, Debug)]
pub(super) struct Selector(Vec<Term>);

#[derive(Clone, Debug)]
struct Term {
    key: String,
    /// With `None`, any value will do.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Selector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|Term { key, values, negated }| {
            labels.get(key).is_some_and(|value| values.as_ref().is_none_or(|it| it.contains(value)))
                != *negated
        })
    }
}

/// An empty selector is refused: an unset shell variable must not stop a whole namespace.
impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_list = false;
        let terms = text.split(|c| {
            in_list = c == '(' || in_list && c != ')';
            c == ',' && !in_list
        });
        let read = |text: &str| {
            term(text.trim())
                .ok_or_else(|| format!("{text:?} is not like a=b, a!=b, a, !a or \"a in (b,c)\""))
        };
        terms.map(read).collect::<Result<_, _>>().map(Self)
    }
}

fn term(text: &str) -> Option<Term> {
    let (key, values, negated) = if let Some((head, list)) = text.split_once('(') {
        let (key, operator) =
            head.trim_end().rsplit_once(' ').filter(|it| ["in", "notin"].contains(&it.1))?;
        (key, Some(list.strip_suffix(')')?), operator == "notin")
    } else if let Some((key, value)) = text.split_once("!=") {
        (key, Some(value), true)
    } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
        (key, Some(value), false)
    } else {
        text.strip_prefix('!').map_or((text, None, false), |key| (key, None, true))
    };
    let key = key.trim().to_owned();
    let values: Option<Vec<_>> = values.map(|list| list.split(',').map(|it| it.trim().to_owned()).collect());
    let is_plain = |text: &String| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    let sound = !key.is_empty() && is_plain(&key) && values.iter().flatten().all(is_plain);
    sound.then_some(Term { key, values, negated })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_selects_as_kubectl_does() {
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
