//! Routes a request by its path. `testapp.rs` lists the paths.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use http::{HeaderName, Method, Request, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;

use crate::describe::describe;
use crate::query::Query;
use crate::response::{ResponseResult, empty, json};
use crate::state::App;
use crate::streams;

pub async fn handle(app: Arc<App>, peer: SocketAddr, request: Request<Incoming>) -> ResponseResult {
    let query = Query::from_uri(request.uri());
    let path = request.uri().path().to_owned();
    match path.as_str() {
        "/stats" => return json(&app.stats()),
        "/exit" => std::process::exit(query.get("code").unwrap_or(0)),
        "/ready" if !app.is_ready() => return empty(StatusCode::SERVICE_UNAVAILABLE),
        "/ready" => return empty(StatusCode::OK),
        "/ready/on" | "/ready/off" => {
            app.set_ready(path == "/ready/on");
            return empty(StatusCode::OK);
        }
        "/ballast" => return json(&app.ballast.is_intact().into()),
        "/busy" if !has_busy_token(&request) => return empty(StatusCode::FORBIDDEN),
        "/busy" => {
            return empty(if app.is_busy.load(SeqCst) { StatusCode::OK } else { StatusCode::NO_CONTENT });
        }
        "/busy/on" | "/busy/off" => {
            app.is_busy.store(path == "/busy/on", SeqCst);
            return empty(StatusCode::OK);
        }
        _ => {}
    }

    let in_flight = app.begin_request();
    let is_head = request.method() == Method::HEAD;
    if let Some(sleep) = query.millis("sleep") {
        tokio::time::sleep(sleep).await;
    }
    let mut response = match path.as_str() {
        "/download" => streams::download(&query, in_flight),
        "/events" => streams::events(&query, in_flight),
        "/echo" | "/test.Echo/Say" => streams::echo(&query, request, in_flight),
        "/ws" => streams::websocket(&query, request, in_flight),
        _ => json(&describe(&app, peer, request).await?),
    }?;
    if let Some(status) = query.get("status").or_else(|| std::env::var("APP_STATUS").ok()?.parse().ok()) {
        *response.status_mut() = status;
    }
    for (name, value) in query.all("header").filter_map(|header| header.split_once(':')) {
        response.headers_mut().append(name.parse::<HeaderName>()?, value.parse()?);
    }
    // Hyper leaves out the body of a response to HEAD only over HTTP/1, so it is removed here.
    Ok(if is_head { response.map(|_| UnsyncBoxBody::default()) } else { response })
}

fn has_busy_token(request: &Request<Incoming>) -> bool {
    let Ok(token) = std::env::var("APP_BUSY_TOKEN") else { return true };
    request.headers().get("authorization").is_some_and(|value| *value == format!("Bearer {token}"))
}
