//! The annotations that say how a request chooses among a Route's Revisions, other than by their weights.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_proto::{StickyCookie, StickySplit};

use crate::value::{self, Parsed};
use crate::{Findings, keys, names};

const COOKIE_NAME: &str = "tidegate-split";

/// How the visitors of a Knative Route are recognised, if they are to stay on one Revision.
pub fn sticky_split(meta: &ObjectMeta) -> Option<StickySplit> {
    is_true(meta, keys::STICKY_SPLIT).then(|| {
        let cookie = StickyCookie {
            name: COOKIE_NAME.into(),
            attributes: "; Path=/; HttpOnly".into(),
            expires_after: None,
        };
        let header =
            keys::annotation(meta, keys::STICKY_SPLIT_HEADER).and_then(|text| header_name(text).ok());
        StickySplit::new(cookie, header)
    })
}

/// Whether an Ingress or a Gateway API route lets `Knative-Serving-Tag` choose a tag of its back ends.
pub fn routes_tags(meta: &ObjectMeta) -> bool {
    is_true(meta, keys::TAG_ROUTING)
}

pub(crate) fn header_name(text: &str) -> Parsed<String> {
    names::is_header(text, "").then(|| text.into()).ok_or_else(|| "a header's name, such as X-User".into())
}

/// Checks the annotations of an Ingress, an HTTPRoute or a GRPCRoute.
pub(crate) fn validate_on_route(meta: &ObjectMeta, findings: &mut Findings) {
    let path = |key| format!("metadata.annotations[{key}]");
    if let Some(text) = keys::annotation(meta, keys::TAG_ROUTING)
        && let Err(expected) = value::boolean(text)
    {
        findings.invalid(path(keys::TAG_ROUTING), text, &expected);
    }
    for key in [keys::STICKY_SPLIT, keys::STICKY_SPLIT_HEADER] {
        if keys::annotation(meta, key).is_some() {
            findings.warn(path(key), "has no effect here", "move it to the Knative Service");
        }
    }
}

fn is_true(meta: &ObjectMeta, key: &str) -> bool {
    keys::annotation(meta, key).is_some_and(|text| value::boolean(text) == Ok(true))
}
