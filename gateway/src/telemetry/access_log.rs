//! The access log: one line for each request, when it ends.

use tidegate_proto::PoolLabels;

use super::record::RequestRecord;

pub(crate) fn log_request(record: &RequestRecord, labels: &PoolLabels) {
    let RequestRecord { request, origin, outcome, .. } = record;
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
        "request",
    );
}
