//! The JSON description of a request and the process that served it.
//!
//! About the request: `method`, `uri`, `protocol`, `host`, `peer`, `headers` (repeated lines joined
//! by a newline), `body_bytes` and `body_sha256`. About the process: `env`, `args`, `cwd`,
//! `hostname`, and the fields of `/stats`: `pid`, `child_pid`, `listening_since` (Unix seconds),
//! `in_flight`, `peak`, `served` and `broken_bodies`.

use std::collections::BTreeMap;
use std::env;
use std::net::SocketAddr;

use http::Request;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::state::App;

pub async fn describe(app: &App, peer: SocketAddr, request: Request<Incoming>) -> anyhow::Result<Value> {
    let mut description = app.stats();
    let (head, mut body) = request.into_parts();
    let (mut digest, mut length) = (Sha256::new(), 0);
    while let Some(frame) = body.frame().await {
        if frame.is_err() {
            app.count_broken_body();
        }
        if let Some(data) = frame?.data_ref() {
            digest.update(data);
            length += data.len();
        }
    }

    let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let lines = |name| head.headers.get_all(name).iter().map(text).collect::<Vec<_>>().join("\n");
    let headers: BTreeMap<_, _> = head.headers.keys().map(|name| (name.as_str(), lines(name))).collect();
    let host = head.uri.authority().map(ToString::to_string).or_else(|| headers.get("host").cloned());
    let hostname = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();

    description["method"] = json!(head.method.as_str());
    description["uri"] = json!(head.uri.path_and_query().map(|path| path.as_str()));
    description["protocol"] = json!(format!("{:?}", head.version));
    description["host"] = json!(host);
    description["peer"] = json!(peer.to_string());
    description["headers"] = json!(headers);
    description["body_bytes"] = json!(length);
    description["body_sha256"] =
        digest.finalize().iter().map(|b| format!("{b:02x}")).collect::<String>().into();
    description["env"] = json!(env::vars().collect::<BTreeMap<_, _>>());
    description["args"] = json!(env::args().skip(1).collect::<Vec<_>>());
    description["cwd"] = json!(env::current_dir().ok());
    description["hostname"] = json!(hostname.trim());
    Ok(description)
}
