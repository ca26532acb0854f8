//! Lets plugins replace an error with a page of their own.

use http::StatusCode;
use tidegate_plugin::{ErrorPage, ErrorResponse, Refusal, Reply, chain};

use super::abort::Abort;
use super::admission::until_disconnect;
use super::exchange::Exchange;

/// The page that a plugin has for this response, if it is an error.
pub(super) fn find(exchange: &Exchange, error: ErrorResponse) -> Option<ErrorPage> {
    if error.status.as_u16() < 400 || exchange.is_subrequest {
        return None;
    }
    let request = exchange.request.for_plugins(exchange.rules.reads_headers());
    chain::error_page(exchange.rules.plugins(), request, error, &exchange.state)
}

/// What the client gets in place of the app's response, which has been dropped.
pub(super) async fn replace_response(
    exchange: &mut Exchange<'_>,
    status: StatusCode,
    page: ErrorPage,
) -> Abort {
    exchange.set_status(status);
    exchange.permit = None;
    match until_disconnect(exchange.client, exchange.timer, None, page).await {
        Ok(reply) => Abort::Reply(Box::new(reply.unwrap_or_else(|| Reply::new(status, "ErrorPageMissing")))),
        Err(abort) => abort,
    }
}

/// What the client gets for a refusal: a plugin's page with the refusal's reason and headers, or else the refusal.
pub(super) async fn replace_refusal(exchange: &mut Exchange<'_>, refusal: Box<Refusal>) -> Abort {
    let may_be_replaced = exchange.response.is_none() && refusal.subject.is_none();
    let page = may_be_replaced.then(|| find(exchange, ErrorResponse::new(refusal.status, false)));
    let Some(page) = page.flatten() else { return Abort::Refuse(refusal) };
    exchange.release_after(&refusal);
    match until_disconnect(exchange.client, exchange.timer, None, page).await {
        Ok(Some(mut reply)) => {
            reply.reason = refusal.reason;
            for (name, value) in refusal.headers {
                reply.headers.append(name, value);
            }
            Abort::Reply(Box::new(reply))
        }
        Ok(None) => Abort::Refuse(refusal),
        Err(abort) => abort,
    }
}
