//! Content negotiation: which format of answer a caller wants.

use http::HeaderMap;
use http::header::{ACCEPT, CONTENT_TYPE};
use tidegate_plugin::is_grpc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Grpc,
    Html,
    Json,
    Text,
}

impl Format {
    pub(crate) fn content_type(self) -> &'static str {
        match self {
            Self::Grpc => "application/grpc",
            Self::Html => "text/html; charset=utf-8",
            Self::Json => "application/json",
            Self::Text => "text/plain; charset=utf-8",
        }
    }

    /// The type with the highest quality that `Accept` names. Failing that, a caller that sent JSON gets JSON.
    pub(crate) fn negotiate(request: &HeaderMap) -> Self {
        if is_grpc(request) {
            return Self::Grpc;
        }
        // Every browser's navigation begins so, and nothing after it can rank higher.
        if request.get(ACCEPT).is_some_and(|line| line.as_bytes().starts_with(b"text/html,")) {
            return Self::Html;
        }
        let lines = request.get_all(ACCEPT).into_iter().filter_map(|line| line.to_str().ok());
        let named = lines.flat_map(|line| line.split(',')).filter_map(Self::with_quality);
        let best = named
            .reduce(|best @ (_, highest), next @ (_, quality)| if quality > highest { next } else { best });
        let sent = || Self::with_quality(request.get(CONTENT_TYPE)?.to_str().ok()?);
        best.or_else(|| sent().filter(|(format, _)| *format == Self::Json))
            .map_or(Self::Text, |(format, _)| format)
    }

    fn with_quality(media_range: &str) -> Option<(Self, f32)> {
        let media_range = media_range.to_ascii_lowercase();
        let mut parts = media_range.split(';').map(str::trim);
        let format = match parts.next()? {
            "text/html" => Self::Html,
            "text/plain" => Self::Text,
            other if other == "application/json" || other.ends_with("+json") => Self::Json,
            _ => return None,
        };
        let quality = parts.find_map(|part| part.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0);
        (quality > 0.0).then_some((format, quality))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_get_the_format_that_they_prefer() {
        for (accept, content_type, expected) in [
            ("text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8", "", Format::Html),
            ("application/json, text/plain, */*", "", Format::Json),
            ("text/html;q=0.5, Application/JSON", "", Format::Json),
            ("application/problem+json", "", Format::Json),
            ("text/html;q=0", "", Format::Text),
            ("text/html;q=NaN,,;;", "", Format::Text),
            ("*/*", "", Format::Text),
            ("*/*", "text/html", Format::Text),
            ("*/*", "application/json; charset=utf-8", Format::Json),
            ("text/html", "application/grpc+proto", Format::Grpc),
        ] {
            let headers = [(ACCEPT, accept), (CONTENT_TYPE, content_type)];
            let headers = headers.into_iter().map(|(name, value)| (name, value.parse().unwrap())).collect();
            assert_eq!(Format::negotiate(&headers), expected, "{accept} with {content_type}");
        }
    }
}
