//! The dashboard: its static files, which are compiled in, and the overview and the routes that it polls as JSON.

use std::net::IpAddr;
use std::pin::Pin;

use http::{HeaderValue, Request, Response, StatusCode};

use crate::access;
use crate::response::{JSON, TEXT, reply};

/// Gives the overview as JSON, or the reason why there is none.
pub(crate) type OverviewSource =
    Box<dyn Fn() -> Pin<Box<dyn Future<Output = Result<String, String>> + Send>> + Send + Sync>;

/// The same for the routes, given the request's query.
pub(crate) type RouteSource =
    Box<dyn Fn(String) -> Pin<Box<dyn Future<Output = Result<String, String>> + Send>> + Send + Sync>;

const OVERVIEW_PATH: &str = "/overview.json";
const ROUTES_PATH: &str = "/routes.json";
const JAVASCRIPT: &str = "text/javascript; charset=utf-8";
/// Each file's path, content type and content.
const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("../dashboard/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("../dashboard/style.css")),
    ("/apps.css", "text/css; charset=utf-8", include_str!("../dashboard/apps.css")),
    ("/icon.svg", "image/svg+xml", include_str!("../dashboard/icon.svg")),
    ("/main.js", JAVASCRIPT, include_str!("../dashboard/main.js")),
    ("/apps.js", JAVASCRIPT, include_str!("../dashboard/apps.js")),
    ("/routes.js", JAVASCRIPT, include_str!("../dashboard/routes.js")),
    ("/list.js", JAVASCRIPT, include_str!("../dashboard/list.js")),
    ("/totals.js", JAVASCRIPT, include_str!("../dashboard/totals.js")),
    ("/charts.js", JAVASCRIPT, include_str!("../dashboard/charts.js")),
    ("/elements.js", JAVASCRIPT, include_str!("../dashboard/elements.js")),
];

/// With Trusted Types required and no policy allowed, the browser refuses to turn any string into markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
const SECURITY_HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", CONTENT_SECURITY_POLICY),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

/// Returns `None` if the path is not one of the dashboard's.
pub(crate) async fn handle(
    request: &Request<()>,
    peer: IpAddr,
    overview: &OverviewSource,
    routes: Option<&RouteSource>,
) -> Option<Response<String>> {
    let path = request.uri().path();
    let file = FILES.iter().find(|(file_path, ..)| *file_path == path);
    let routes = routes.filter(|_| path == ROUTES_PATH);
    if file.is_none() && routes.is_none() && path != OVERVIEW_PATH {
        return None;
    }
    let mut response = if let Err(reason) = access::check_dashboard(peer, request.headers()) {
        reply(StatusCode::FORBIDDEN, TEXT, reason)
    } else if let Some((_, content_type, body)) = file {
        reply(StatusCode::OK, content_type, *body)
    } else {
        let json =
            routes.map_or_else(overview, |routes| routes(request.uri().query().unwrap_or_default().into()));
        match json.await {
            Ok(json) => reply(StatusCode::OK, JSON, json),
            Err(reason) => reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, reason + "\n"),
        }
    };
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Some(response)
}
