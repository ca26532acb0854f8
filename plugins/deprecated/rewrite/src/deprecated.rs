//! The released names, which behave as they did: a redirect or a preflight is a refusal from `on_request`.

use tidegate_plugin::{Context, Plugin, Refusal, RequestHeader, ResponseHeader};
use tidegate_proto::Cors;
use tidegate_redirect::Redirect;

/// Edits the request that the app gets.
#[deprecated(note = "use `tidegate_headers::RequestHeaders`")]
pub type RequestHeaders = tidegate_headers::RequestHeaders;

/// Edits the response that the client gets.
#[deprecated(note = "use `tidegate_headers::ResponseHeaders`")]
pub type ResponseHeaders = tidegate_headers::ResponseHeaders;

/// Changes the path.
#[deprecated(note = "use `tidegate_url_rewrite::RewritePath`")]
pub type RewritePath = tidegate_url_rewrite::RewritePath;

/// Changes the host.
#[deprecated(note = "use `tidegate_url_rewrite::RewriteHost`")]
pub type RewriteHost = tidegate_url_rewrite::RewriteHost;

/// Says which origins may call.
#[deprecated(note = "use `tidegate_cors::CorsType`")]
#[derive(Debug)]
pub struct CrossOrigin(pub Cors);

/// Redirects every request.
#[deprecated(note = "use `tidegate_redirect::Redirect`")]
#[derive(Debug)]
pub struct Redirector(Redirect);

/// Redirects a request that came without TLS.
#[deprecated(note = "use `tidegate_redirect::Redirect::TO_HTTPS`")]
#[derive(Debug)]
pub struct RequireHttps;

impl Plugin for CrossOrigin {
    fn on_request(&self, request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        tidegate_cors::add_response_headers(&self.0, request, &mut context.reply_headers);
        if tidegate_cors::is_preflight(request) { Err(tidegate_cors::PREFLIGHT) } else { Ok(()) }
    }

    fn on_response(&self, response: &mut ResponseHeader, _context: &Context) {
        tidegate_cors::remove_app_headers(response);
    }
}

impl Redirector {
    /// `None` if the status or the path's expression is not valid.
    pub fn new(to: &tidegate_proto::Redirect) -> Option<Self> {
        Redirect::new(to).map(Self)
    }
}

impl Plugin for Redirector {
    fn on_request(&self, request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        self.0.answer(request, &context.origin).map_or(Ok(()), Err)
    }
}

impl Plugin for RequireHttps {
    fn on_request(&self, request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        Redirect::TO_HTTPS.answer(request, &context.origin).map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirects_and_preflights_are_still_refusals() {
        let mut request = RequestHeader::build("OPTIONS", b"/", None).unwrap();
        for name in ["host", "origin", "access-control-request-method"] {
            request.insert_header(name, "a").unwrap();
        }
        let redirector =
            Redirector::new(&tidegate_proto::Redirect { status: 301, ..Default::default() }).unwrap();
        let plugins: [&dyn Plugin; 3] = [&RequireHttps, &redirector, &CrossOrigin(Cors::default())];
        let statuses =
            plugins.map(|plugin| plugin.on_request(&request, &mut Context::default()).unwrap_err().status);
        assert_eq!(statuses, [308, 301, 204]);
    }
}
