//! The responses that are complete when they are made.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use serde_json::Value;

pub type ResponseResult = anyhow::Result<Response<UnsyncBoxBody<Bytes, hyper::Error>>>;

pub fn empty(status: StatusCode) -> ResponseResult {
    Ok(Response::builder().status(status).body(UnsyncBoxBody::default())?)
}

pub fn json(value: &Value) -> ResponseResult {
    let body = Full::from(format!("{value}\n")).map_err(|never| match never {});
    Ok(Response::builder().header(CONTENT_TYPE, "application/json").body(body.boxed_unsync())?)
}
