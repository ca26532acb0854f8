//! The verdicts that need nothing but the request's head.

use http::StatusCode;
use http::header::CONTENT_LENGTH;
use tidegate_plugin::{Context, Plugin, Refusal, RequestHeader};
use tidegate_proto::{Sources, Unusable};

pub(crate) const FORBIDDEN: Refusal =
    Refusal::new(StatusCode::FORBIDDEN, "Forbidden", "You may not use this app.");

/// Refuses everyone.
#[derive(Debug)]
pub struct Closed(pub Unusable);

/// Refuses by the client's address.
#[derive(Debug)]
pub struct SourceRanges(pub Sources);

/// Refuses a body that is announced as too long. The gateway counts the others as they pass.
#[derive(Debug)]
pub struct BodyLimit(pub u64);

impl Plugin for Closed {
    fn on_request(&self, _request: &RequestHeader, _context: &mut Context) -> Result<(), Refusal> {
        Err(Refusal::unusable(self.0))
    }
}

impl Plugin for SourceRanges {
    fn on_request(&self, _request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        let Sources { allow, deny } = &self.0;
        let admitted = context.origin.client.is_some_and(|client| {
            (allow.is_empty() || allow.iter().any(|range| range.contains(&client)))
                && !deny.iter().any(|range| range.contains(&client))
        });
        if admitted { Ok(()) } else { Err(FORBIDDEN) }
    }
}

impl Plugin for BodyLimit {
    fn on_request(&self, request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        context.body_limit = Some(context.body_limit.map_or(self.0, |other| other.min(self.0)));
        let length = request.headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse::<u64>().ok());
        if length.is_some_and(|length| length > self.0) { Err(Refusal::BODY_TOO_LARGE) } else { Ok(()) }
    }
}
