//! Sign-in before wake: tokens, API keys, client certificates, auth servers and OpenID Connect.

mod auth_servers;
mod browser;
mod client_certificates;
mod tokens;

use std::net::SocketAddr;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::edge::{app, assert_asleep, responder, send, serve, service_at, wait_responder};
use crate::harness::{Port, Program, Setup, plugin, request, with_plugins};

const CLIENT_SECRET: &str = "a secret of the client";

fn secret(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

/// npm's `oidc-provider`, as `provider/provider.js` sets it up.
struct Provider {
    address: SocketAddr,
    program: Program,
}

impl Provider {
    async fn start(token_seconds: u32, redirect_url: &str) -> Self {
        let port = Port::reserve();
        let (address, mut node) = (port.address(), Command::new("node"));
        node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/sign_in/provider/provider.js"));
        node.args([&address.port().to_string(), &token_seconds.to_string(), redirect_url]);
        Self { address, program: Program::start(&mut node, address).await }
    }

    fn issuer(&self) -> String {
        format!("http://{}", self.address)
    }

    fn grants(&self, type_: &str) -> usize {
        self.program.log().matches(&format!("granted {type_}")).count()
    }
}
