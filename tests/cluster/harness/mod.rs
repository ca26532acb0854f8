//! Drives the cluster that `TIDEGATE_TEST_KUBECONFIG` names, through `kubectl` and the gateway.
//!
//! ```ignore
//! let namespace = Namespace::new("wake").await;
//! namespace.apply(&service("shop")).await;
//! namespace.wait_ready("ksvc/shop").await;
//! assert_eq!(namespace.get("shop", "/").await.status, 200);
//! ```

#![allow(
    dead_code,
    unused_imports,
    reason = "the modules shared with the end-to-end tests are only partly used here"
)]

mod app;
#[path = "../../e2e/harness/browser.rs"]
mod browser;
#[path = "../../e2e/harness/certificates.rs"]
mod certificates;
#[path = "../../e2e/harness/client.rs"]
mod client;
mod cluster;
#[path = "../../e2e/harness/load.rs"]
mod load;
mod namespace;
#[path = "../../e2e/harness/pebble.rs"]
mod pebble;
mod plain_app;
mod pods;
#[path = "../../e2e/harness/program.rs"]
mod program;
#[path = "../../e2e/harness/relay.rs"]
mod relay;
#[path = "../../e2e/harness/routes.rs"]
mod routes;
#[path = "../../e2e/harness/swap.rs"]
mod swap;
#[path = "../../e2e/harness/tcp.rs"]
mod tcp;
#[path = "../../e2e/harness/wait.rs"]
mod wait;

pub use app::{App, assert_served, pod_of};
pub use browser::Browser;
pub use certificates::Certificate;
pub use client::{Body, Reply, body, open, open_h2, open_on, request};
pub use cluster::{
    DOMAIN, Output, SYSTEM_NAMESPACE, app_image, command, deploy_tidegate, gateway_address, helm, kubectl,
    kubectl_with, run_program, system_object, tidegate, tidegate_image,
};
pub use load::Load;
pub use namespace::{Namespace, condition, service};
pub use pebble::Pebble;
pub use plain_app::PlainApp;
pub use pods::{GATEWAY_ADMIN_PORT, Pod, SCALER_ADMIN_PORT, wait_gateways, wait_leader_and_follower};
pub use program::{Port, Program};
pub use relay::Relay;
pub use routes::{Ingress, gateway_with, http_route, nginx, plugin, tcp_route, with_plugins};
pub use swap::{SwapFile, mebibytes_in};
pub use tcp::TcpSession;
pub use wait::{DEADLINE, eventually, soon};
