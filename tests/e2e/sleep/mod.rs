//! Sleep that nobody notices: dozing, and the ways in which an app keeps its work.

mod busy;
mod dozing;
mod jupyter;
mod no_wake;
mod waking;

use serde_json::{Value, json};

use crate::harness::{Body, Service, body, request};

/// An app that sleeps three seconds after its last request.
fn sleepy(name: &str) -> Service {
    Service::new(name).asleep().template_annotation("tidegate.dev/idle-timeout", "3s")
}

fn secret(name: &str, token: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"token": token}})
}

/// A write to the Service `app`.
fn put(path: &str) -> http::Request<Body> {
    request("PUT", "app", path).body(body("text")).unwrap()
}
