//! Header edits, parsed once and applied to each request or response.

use bytes::Bytes;
use http::{HeaderName, HeaderValue};
use tidegate_plugin::{Context, Plugin, RequestHeader, ReservedHeaders, ResponseHeader};
use tidegate_proto::HeaderEdits;

/// Edits the request that the app gets.
#[derive(Debug)]
#[non_exhaustive]
pub struct RequestHeaders {
    edits: Edits,
    /// The headers that it sets or removes, which the client must not supply in another spelling.
    reserved: ReservedHeaders,
}

/// Edits the response that the client gets.
#[derive(Debug)]
#[non_exhaustive]
pub struct ResponseHeaders(Edits);

#[derive(Debug)]
struct Edits {
    remove: Box<[HeaderName]>,
    set: Lines,
    add: Lines,
}

/// Headers whose names keep the case in which they were written.
type Lines = Box<[(Bytes, HeaderValue)]>;

/// Pingora's two kinds of head share their methods, but no trait.
macro_rules! edit {
    ($head:ident, $edits:expr) => {{
        for name in &$edits.remove {
            $head.remove_header(name);
        }
        // These calls fail only for a name that is not valid, and the names have been checked.
        for (name, value) in &$edits.set {
            $head.insert_header(name.clone(), value).ok();
        }
        for (name, value) in &$edits.add {
            $head.append_header(name.clone(), value).ok();
        }
    }};
}

impl From<&HeaderEdits> for RequestHeaders {
    fn from(edits: &HeaderEdits) -> Self {
        Self { reserved: ReservedHeaders::for_edits(edits), edits: Edits::new(edits) }
    }
}

impl From<&HeaderEdits> for ResponseHeaders {
    fn from(edits: &HeaderEdits) -> Self {
        Self(Edits::new(edits))
    }
}

impl Plugin for RequestHeaders {
    fn on_forward(&self, request: &mut RequestHeader, _context: &Context) {
        self.reserved.remove_from(request);
        edit!(request, self.edits);
    }
}

impl Plugin for ResponseHeaders {
    fn on_response(&self, response: &mut ResponseHeader, _context: &Context) {
        edit!(response, self.0);
    }
}

impl Edits {
    /// An edit that is not valid HTTP is logged and left out.
    fn new(edits: &HeaderEdits) -> Self {
        let line = |(name, value): &(String, String)| {
            parse::<HeaderName>(name).map(|_| name.clone().into()).zip(parse(value))
        };
        let pairs = |pairs: &[(String, String)]| pairs.iter().filter_map(line).collect();
        let remove = edits.remove.iter().filter_map(|name| parse(name)).collect();
        Self { remove, set: pairs(&edits.set), add: pairs(&edits.add) }
    }
}

fn parse<T: std::str::FromStr>(text: &str) -> Option<T> {
    let parsed = text.parse().ok();
    if parsed.is_none() {
        tracing::warn!(text, "a rule's header is not valid HTTP; leaving it out");
    }
    parsed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_replace_what_the_client_sent_and_skip_invalid_ones() {
        let edits = HeaderEdits {
            remove: vec!["Secret".into(), "Top-Secret".into()],
            set: vec![("Tag".into(), "blue".into()), ("Bad".into(), "a\r\nb: c".into())],
            add: Vec::new(),
        };
        let mut request = RequestHeader::build("GET", b"/", None).unwrap();
        for name in ["secret", "top_secret", "tag", "tag"] {
            request.append_header(name, "from the client").unwrap();
        }
        RequestHeaders::from(&edits).on_forward(&mut request, &Context::default());
        assert_eq!(request.headers.len(), 1);
        assert_eq!(request.headers["tag"], "blue");
    }
}
