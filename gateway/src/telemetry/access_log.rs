//! The access log: one line for each request or TCP connection, when it ends.

use tidegate_plugin::User;
use tidegate_proto::{PoolLabels, RouteId};

use super::record::{ConnectionRecord, RequestRecord};

pub(crate) fn log_request(record: &RequestRecord, labels: &PoolLabels, user: Option<&User>) {
    let RequestRecord { request, origin, outcome, .. } = record;
    // Like the request's own, the referrer's query often holds secrets.
    let referer = request.text_of("referer").and_then(|url| url.split(['?', '#']).next());
    tracing::info!(
        target: "access",
        id = record.id,
        client = origin.client.map(tracing::field::display),
        method = request.method().as_str(),
        scheme = origin.scheme(),
        host = request.authority(),
        path = record.path,
        protocol = ?request.version(),
        user_agent = request.text_of("user-agent"),
        status = outcome.status.map(u16::from),
        reason = outcome.reason,
        bytes = outcome.bytes_sent,
        seconds = outcome.duration.as_secs_f64(),
        held_seconds = record.held_for.map(|held| held.as_secs_f64()),
        // The field has one value, and stays because programs read it.
        lane = record.forwarded_after.map(|_| "direct"),
        namespace = labels.namespace,
        service = labels.service,
        revision = labels.revision,
        route = record.route.map(RouteId::as_str),
        pod = record.pod,
        user = user.map(|user| user.0.as_str()),
        referer,
        "request",
    );
}

pub(crate) fn log_connection(record: &ConnectionRecord, labels: &PoolLabels) {
    tracing::info!(
        target: "access",
        client = %record.client,
        protocol = "TCP",
        port = record.port,
        host = record.server_name,
        reason = record.reason,
        bytes = record.bytes_sent,
        bytes_received = record.bytes_received,
        seconds = record.duration.as_secs_f64(),
        held_seconds = record.held_for.map(|held| held.as_secs_f64()),
        namespace = labels.namespace,
        service = labels.service,
        revision = labels.revision,
        route = record.route.map(RouteId::as_str),
        pod = record.pod,
        "connection",
    );
}
