//! Which path gives which answer.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderName, Method, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use serde_json::Value;

use crate::describe::describe;
use crate::query::Query;
use crate::state::App;
use crate::streams;

pub type Answer = anyhow::Result<Response<UnsyncBoxBody<Bytes, hyper::Error>>>;

pub async fn answer(app: Arc<App>, peer: SocketAddr, request: Request<Incoming>) -> Answer {
    let query = Query::of(request.uri());
    let path = request.uri().path().to_owned();
    match path.as_str() {
        "/stats" => return json(&app.stats()),
        "/exit" => std::process::exit(query.get("code").unwrap_or(0)),
        "/ready" if !app.is_ready() => return empty(StatusCode::SERVICE_UNAVAILABLE),
        "/ready" => return empty(StatusCode::OK),
        "/ready/on" | "/ready/off" => {
            app.switch(path == "/ready/on");
            return empty(StatusCode::OK);
        }
        _ => {}
    }

    let (in_flight, head_only) = (app.begin(), request.method() == Method::HEAD);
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
    // Over HTTP/2, hyper would send the body.
    Ok(if head_only { response.map(|_| UnsyncBoxBody::default()) } else { response })
}

pub fn empty(status: StatusCode) -> Answer {
    Ok(Response::builder().status(status).body(UnsyncBoxBody::default())?)
}

fn json(value: &Value) -> Answer {
    let body = Full::from(format!("{value}\n")).map_err(|never| match never {});
    Ok(Response::builder().header(CONTENT_TYPE, "application/json").body(body.boxed_unsync())?)
}
