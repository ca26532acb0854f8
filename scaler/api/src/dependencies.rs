//! The dependency graph between Services that `tidegate.dev/wake-with` and `wake-after` declare.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

#[allow(deprecated)]
pub use crate::deprecated::of;
use crate::value::Parsed;
use crate::{keys, names};

/// The names in a Service's `wake-with`.
pub fn wake_with(meta: &ObjectMeta) -> BTreeSet<&str> {
    named_by(meta, keys::WAKE_WITH)
}

/// The names in a Service's `wake-after`.
pub fn wake_after(meta: &ObjectMeta) -> BTreeSet<&str> {
    named_by(meta, keys::WAKE_AFTER)
}

/// The names in both annotations.
pub fn all(meta: &ObjectMeta) -> BTreeSet<&str> {
    &wake_with(meta) | &wake_after(meta)
}

/// The annotation in which a Service names this dependency, for messages about it.
pub fn key_naming(meta: &ObjectMeta, name: &str) -> &'static str {
    if wake_after(meta).contains(name) { keys::WAKE_AFTER } else { keys::WAKE_WITH }
}

/// A value that validation would refuse counts as absent.
fn named_by<'a>(meta: &'a ObjectMeta, key: &str) -> BTreeSet<&'a str> {
    keys::annotation(meta, key).and_then(|text| parse(text).ok()).unwrap_or_default()
}

/// Finds the shortest path of one or more dependencies from `start` to a name for which `is_goal` holds. The path
/// includes both ends. `needs` returns a Service's direct dependencies.
pub fn chain<'a>(
    start: &'a str,
    needs: impl Fn(&str) -> BTreeSet<&'a str>,
    is_goal: impl Fn(&str) -> bool,
) -> Option<Vec<&'a str>> {
    let mut needed_by = BTreeMap::new();
    let mut queue = VecDeque::from([start]);
    while let Some(dependent) = queue.pop_front() {
        for name in needs(dependent) {
            if is_goal(name) {
                let back = std::iter::successors(Some(dependent), |node| needed_by.get(node).copied());
                let mut chain = Vec::from_iter([name].into_iter().chain(back));
                chain.reverse();
                return Some(chain);
            }
            if name != start && !needed_by.contains_key(name) {
                needed_by.insert(name, dependent);
                queue.push_back(name);
            }
        }
    }
    None
}

/// Describes the cycle through `start`, if there is one, as in `a -> b -> a`. The Services of a cycle would keep each
/// other awake for ever.
pub fn cycle<'a>(start: &'a str, needs: impl Fn(&str) -> BTreeSet<&'a str>) -> Option<String> {
    chain(start, needs, |name| name == start).map(|names| names.join(" -> "))
}

/// The annotation that holds the first link of a cycle which [`cycle`] has described.
pub fn key_of_cycle(meta: &ObjectMeta, cycle: &str) -> &'static str {
    key_naming(meta, cycle.split(" -> ").nth(1).unwrap_or_default())
}

pub(crate) fn parse(text: &str) -> Parsed<BTreeSet<&str>> {
    let names = text.split(',').map(str::trim).map(|name| names::is_service_name(name).then_some(name));
    names
        .collect::<Option<_>>()
        .ok_or_else(|| "names of Services in this namespace, separated by commas".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn graph(edges: &'static [(&str, &str)]) -> impl Fn(&str) -> BTreeSet<&'static str> {
        move |name| edges.iter().filter(|(from, _)| *from == name).map(|(_, to)| *to).collect()
    }

    #[test]
    fn only_the_members_of_a_cycle_lie_on_it() {
        let needs = graph(&[("web", "a"), ("a", "b"), ("b", "c"), ("c", "a"), ("c", "db")]);
        assert_eq!(cycle("b", &needs).as_deref(), Some("b -> c -> a -> b"));
        assert_eq!((cycle("web", &needs), cycle("db", &needs)), (None, None));
        assert_eq!(chain("web", &needs, |name| name == "db").unwrap(), ["web", "a", "b", "c", "db"]);
    }

    #[test]
    fn a_shared_dependency_is_no_cycle() {
        assert_eq!(cycle("a", graph(&[("a", "b"), ("a", "c"), ("b", "d"), ("c", "d")])), None);
    }
}
