//! Compiles what snippets ask for into filters.

use serde_json::{Value, json};
use tidegate_api::nginx::Snippet;
use tidegate_proto::{Filter, HeaderEdits, Redirect};

use crate::engine::View;
use crate::routing::builtin;

/// The statuses to which `add_header` applies without `always`.
const SUCCESSES: [u16; 10] = [200, 201, 204, 206, 301, 302, 303, 304, 307, 308];

/// `own` with what a block inherits in nginx from the one around it: each kind of directive of which it has none.
pub(super) fn inherit(own: &Snippet, outer: Option<&Snippet>) -> Snippet {
    fn or_else<T: Clone>(own: &mut Vec<T>, outer: &[T]) {
        if own.is_empty() {
            own.extend_from_slice(outer);
        }
    }
    let mut all = own.clone();
    let Some(outer) = outer else { return all };
    // Request headers are never inherited, since ingress-nginx sets some in every block that leads to an app.
    or_else(&mut all.hidden_headers, &outer.hidden_headers);
    or_else(&mut all.added_headers, &outer.added_headers);
    or_else(&mut all.source_rules, &outer.source_rules);
    or_else(&mut all.substitutions, &outer.substitutions);
    or_else(&mut all.substituted_types, &outer.substituted_types);
    all.set_headers.splice(..0, outer.set_headers.iter().cloned());
    all.substitutes_repeatedly |= outer.substitutes_repeatedly;
    all.keeps_last_modified |= outer.keeps_last_modified;
    all.default_type = all.default_type.or_else(|| outer.default_type.clone());
    all.body_limit = all.body_limit.or(outer.body_limit);
    all.read_timeout = all.read_timeout.or(outer.read_timeout);
    all.send_timeout = all.send_timeout.or(outer.send_timeout);
    all
}

/// The filter for `return`.
pub(super) fn response(view: &View, snippet: &Snippet) -> Option<Filter> {
    let (status, text) = snippet.response.clone()?;
    if matches!(status, 301..=303 | 307 | 308) {
        return Some(Filter::Redirect(Redirect { status, location: text, ..Redirect::default() }));
    }
    let added_type =
        snippet.added_headers.iter().find(|(name, ..)| name.eq_ignore_ascii_case("content-type"));
    let content_type = added_type.map(|(_, value, _)| value).or(snippet.default_type.as_ref());
    let config = json!({"statusCode": status, "body": text, "contentType": content_type.map_or("text/html", String::as_str)});
    Some(builtin::filter(view, "direct-response", config))
}

/// The filters that edit headers and bodies. `expand` puts in the variables that are the same for every request.
pub(super) fn edits(view: &View, snippet: &Snippet, expand: impl Fn(&str) -> String) -> Vec<Filter> {
    let expand_all = |headers: &[(String, String)]| {
        Vec::from_iter(headers.iter().map(|(name, value)| (name.clone(), expand(value))))
    };
    let added = |wants_always: bool| {
        // The type of a `return` has been set already, and a second one would contradict it.
        let is_wanted = |(name, value, always): &&(String, String, bool)| {
            *always == wants_always
                && !value.is_empty()
                && !(snippet.response.is_some() && name.eq_ignore_ascii_case("content-type"))
        };
        let add = snippet
            .added_headers
            .iter()
            .filter(is_wanted)
            .map(|(name, value, _)| (name.clone(), expand(value)));
        HeaderEdits { add: add.collect(), ..HeaderEdits::default() }
    };
    let hidden = HeaderEdits { remove: snippet.hidden_headers.clone(), ..HeaderEdits::default() };
    let mut filters = Vec::new();
    for (direction, edits, statuses) in [
        ("request", replacing(expand_all(&snippet.request_headers)), &[][..]),
        ("response", hidden, &[]),
        ("response", added(false), &SUCCESSES),
        ("response", added(true), &[]),
        ("response", replacing(expand_all(&snippet.set_headers)), &[]),
    ] {
        filters.extend(header_filters(view, direction, edits, statuses));
    }
    if !snippet.substitutions.is_empty() {
        let config = json!({
            "substitutions": Value::from_iter(snippet.substitutions.iter().map(|(from, to)| json!({"from": from, "to": to}))),
            "once": !snippet.substitutes_repeatedly,
            "types": Vec::from_iter(snippet.substituted_types.iter().map(String::as_str).chain(["text/html"])),
            "keepLastModified": snippet.keeps_last_modified,
        });
        filters.push(builtin::filter(view, "sub-filter", config));
    }
    filters
}

/// Edits that set these headers, and remove those whose value is empty.
pub(super) fn replacing(headers: Vec<(String, String)>) -> HeaderEdits {
    let mut edits = HeaderEdits::default();
    for (name, value) in headers {
        edits.set.retain(|(earlier, _)| !earlier.eq_ignore_ascii_case(&name));
        if value.is_empty() { edits.remove.push(name) } else { edits.set.push((name, value)) }
    }
    edits
}

/// Values with variables get a filter of their own, since that is slower and skips the gateway's own responses.
fn header_filters(view: &View, direction: &str, mut fixed: HeaderEdits, statuses: &[u16]) -> Vec<Filter> {
    let take_variable = |headers: &mut Vec<(String, String)>| {
        headers.extract_if(.., |(_, value)| value.contains('$')).collect()
    };
    let variable = HeaderEdits {
        set: take_variable(&mut fixed.set),
        add: take_variable(&mut fixed.add),
        remove: Vec::new(),
    };
    let listed = |headers: &[(String, String)]| {
        Value::from_iter(headers.iter().map(|(name, value)| json!({"name": name, "value": value})))
    };
    let to_filter = |(edits, variables): (HeaderEdits, bool)| {
        let modifier = json!({"remove": edits.remove, "set": listed(&edits.set), "add": listed(&edits.add)});
        builtin::filter(
            view,
            "headers",
            json!({direction: modifier, "statusCodes": statuses, "variables": variables}),
        )
    };
    [(fixed, false), (variable, true)]
        .into_iter()
        .filter(|(edits, _)| *edits != HeaderEdits::default())
        .map(to_filter)
        .collect()
}
