//! The dashboard and its JSON. They name callers and quote apps' output, while any pod can reach the
//! port, so they are for loopback alone. That is where `kubectl port-forward` arrives.

use std::net::IpAddr;

use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};

use crate::control::is_addressed_plainly;
use crate::routes::{Source, TEXT, reply};

const OVERVIEW: &str = "/overview.json";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("../dashboard/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("../dashboard/style.css")),
    ("/apps.css", "text/css; charset=utf-8", include_str!("../dashboard/apps.css")),
    ("/icon.svg", "image/svg+xml", include_str!("../dashboard/icon.svg")),
    ("/main.js", SCRIPT, include_str!("../dashboard/main.js")),
    ("/apps.js", SCRIPT, include_str!("../dashboard/apps.js")),
    ("/charts.js", SCRIPT, include_str!("../dashboard/charts.js")),
    ("/elements.js", SCRIPT, include_str!("../dashboard/elements.js")),
];

/// With Trusted Types required and no policy allowed, the browser refuses to turn any string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
const HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", POLICY),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

/// `None` if the path is not one of the dashboard's.
pub(crate) async fn answer(
    request: &Request<()>,
    peer: IpAddr,
    overview: &Source<Result<String, String>>,
) -> Option<Response<String>> {
    let path = request.uri().path();
    let file = FILES.iter().find(|(name, ..)| *name == path);
    let mut response = match (objection(peer, request.headers()), file) {
        (_, None) if path != OVERVIEW => return None,
        (Some(objection), _) => reply(StatusCode::FORBIDDEN, TEXT, objection),
        (None, Some((_, content_type, body))) => reply(StatusCode::OK, content_type, *body),
        (None, None) => match overview().await {
            Ok(json) => reply(StatusCode::OK, "application/json", json),
            Err(why) => reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, why + "\n"),
        },
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Some(response)
}

fn objection(peer: IpAddr, headers: &HeaderMap) -> Option<&'static str> {
    if !peer.to_canonical().is_loopback() {
        Some("the dashboard is served over loopback only; reach it with `kubectl port-forward` or `ssh -L`\n")
    } else if !is_addressed_plainly(headers) {
        Some("the dashboard must be addressed by an IP address or as localhost\n")
    } else {
        None
    }
}
