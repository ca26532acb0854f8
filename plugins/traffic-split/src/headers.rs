//! The request headers that a rule removes and sets, such as `Knative-Serving-Tag`.

use http::{HeaderName, HeaderValue};
use tidegate_plugin::{Context, Plugin, RequestHeader};
use tidegate_proto::Rule;

/// A rule's header edits, parsed once.
#[derive(Debug)]
pub struct HeaderEdits {
    remove: Vec<HeaderName>,
    set: Vec<(HeaderName, HeaderValue)>,
}

impl HeaderEdits {
    /// The rule's edits, if it has any. One that is not valid HTTP is logged and left out.
    pub fn for_rule(rule: &Rule) -> Option<Self> {
        let remove: Vec<_> = rule.remove_headers.iter().filter_map(|name| parse(name)).collect();
        let set: Vec<_> =
            rule.set_headers.iter().filter_map(|(name, value)| parse(name).zip(parse(value))).collect();
        (!remove.is_empty() || !set.is_empty()).then_some(Self { remove, set })
    }
}

impl Plugin for HeaderEdits {
    fn on_forward(&self, request: &mut RequestHeader, _context: &Context) {
        for name in &self.remove {
            request.remove_header(name);
        }
        for (name, value) in &self.set {
            // Only parsing can fail, and that is done.
            request.insert_header(name, value).ok();
        }
    }
}

fn parse<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.parse()
        .inspect_err(|_| tracing::warn!(text, "a rule's header is not valid HTTP; leaving it out"))
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_replace_what_the_client_sent_and_skip_invalid_ones() {
        let rule = Rule {
            remove_headers: vec!["Secret".into()],
            set_headers: vec![("Tag".into(), "blue".into()), ("Bad".into(), "a\r\nb: c".into())],
            ..Rule::default()
        };
        let mut request = RequestHeader::build("GET", b"/", None).unwrap();
        for name in ["secret", "tag", "tag"] {
            request.append_header(name, "from the client").unwrap();
        }
        HeaderEdits::for_rule(&rule).unwrap().on_forward(&mut request, &Context::default());
        assert_eq!(request.headers.len(), 1);
        assert_eq!(request.headers["tag"], "blue");
    }
}
