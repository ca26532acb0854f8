//! Makes the client's head into what the app gets, and sends it.

use http::HeaderValue;
use tidegate_plugin::Refusal;
use tidegate_plugin::chain::{self, BodyFilters};
use tidegate_proto::Protocol;

use super::abort::Failure;
use super::exchange::Exchange;
use super::forwarding_headers::ForwardingHeaders;
use super::headers;
use crate::http::codec::BodyLength;
use crate::upstream::Upstream;

/// Returns the plugins' filters for the body.
pub(super) fn send(
    exchange: &mut Exchange,
    upstream: &mut Upstream,
    protocol: Protocol,
    upgrade: Option<&HeaderValue>,
) -> Result<BodyFilters, Failure> {
    let Exchange { request, id, state, rules, .. } = exchange;
    // The head borrows its values, so those that are made for it come first.
    let mut cookies = Vec::new();
    let forwarding = (!exchange.is_subrequest)
        .then(|| ForwardingHeaders::new(request, id, &state.context.origin, exchange.trusted_proxy));
    let traceparent = (exchange.trace.as_mut().zip(exchange.forwarded))
        .map(|(trace, forwarded)| trace.forward(forwarded - exchange.arrived));

    let mut head = request.to_head();
    headers::for_next_hop(&mut head, protocol, &mut cookies);
    if let Some(upgrade) = upgrade {
        head.fields.append("Connection", b"Upgrade");
        head.fields.append("Upgrade", upgrade.as_bytes());
    }
    if let Some(forwarding) = &forwarding {
        let as_nginx = rules.matched.as_ref().is_some_and(|rule| rule.source.forwarding.nginx_headers);
        forwarding.set_in(&mut head.fields, as_nginx);
    }
    if let Some(traceparent) = &traceparent {
        head.fields.set("traceparent", traceparent.as_bytes());
    }

    if state.auth_headers.is_empty()
        && let Some(fixed_edits) = rules.fixed_edits(|rule| &rule.request_edits)
    {
        for edits in fixed_edits {
            edits.apply(&mut head.fields);
        }
        upstream.send_head(head, exchange.body_length)?;
        return Ok(BodyFilters::default());
    }
    let mut header = head.to_pingora().map_err(|_| Refusal::BAD_REQUEST)?;
    let filters = chain::forward(rules.plugins(), &mut header, state)?;
    let length = match exchange.body_length {
        BodyLength::Fixed(_) if filters.changes_length() => BodyLength::Unknown,
        length => length,
    };
    upstream.send_head((&header).into(), length)?;
    Ok(filters)
}
