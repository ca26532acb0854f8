//! The cluster under test, and the programs that talk to it.

use std::fmt::Display;
use std::net::SocketAddr;
use std::process::Stdio;

use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::{eventually, soon};

// These two must match `tests/cluster/deploy`.
pub const SYSTEM_NAMESPACE: &str = "tidegate-system";
pub const DOMAIN: &str = "example.com";

/// What a program printed.
#[derive(Debug)]
pub struct Output {
    pub is_success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn assert_success(&self) {
        assert!(self.is_success, "{}", self.stderr);
    }

    /// Asserts that the program succeeded, and returns its standard output.
    #[track_caller]
    pub fn text(self) -> String {
        self.assert_success();
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// Asserts that the program failed, and returns its standard error.
    #[track_caller]
    pub fn expect_failure(self) -> String {
        assert!(!self.is_success, "accepted: {}", self.stdout);
        self.stderr
    }
}

/// The image of `tests/app`.
pub fn app_image() -> String {
    variable("TIDEGATE_TEST_APP_IMAGE")
}

pub fn tidegate_image() -> String {
    variable("TIDEGATE_TEST_IMAGE")
}

/// Where the public listener is reached.
pub async fn gateway_address() -> SocketAddr {
    if let Ok(address) = std::env::var("TIDEGATE_TEST_GATEWAY") {
        return address.parse().expect("TIDEGATE_TEST_GATEWAY is IP:PORT");
    }
    let service = system_object("service/tidegate").await;
    SocketAddr::new(service["spec"]["clusterIP"].as_str().unwrap().parse().unwrap(), 80)
}

/// Runs `kubectl` with arguments that are split at spaces.
pub async fn kubectl(arguments: &str) -> Output {
    kubectl_with(arguments, "").await
}

/// Like [`kubectl`], with `input` on its standard input.
pub async fn kubectl_with(arguments: &str, input: impl Display) -> Output {
    soon(arguments, run(command("kubectl", arguments), input.to_string())).await
}

pub async fn helm(arguments: &str) -> Output {
    soon(arguments, run(command("helm", arguments), String::new())).await
}

/// Runs a client such as `curl`, with `input` on its standard input.
pub async fn run_program(name: &str, arguments: &str, input: impl Display) -> Output {
    soon(arguments, run(command(name, arguments), input.to_string())).await
}

pub async fn tidegate(arguments: &str) -> Output {
    soon(arguments, run(command(env!("CARGO_BIN_EXE_tidegate"), arguments), String::new())).await
}

/// An object of the installation, such as `deployment/tidegate`.
pub async fn system_object(name: &str) -> Value {
    kubectl(&format!("-n {SYSTEM_NAMESPACE} get {name} -o json")).await.json()
}

/// Installs or upgrades the chart with further arguments for helm. The test must hold a
/// [`super::Namespace::exclusive`].
pub async fn deploy_tidegate(arguments: &str) {
    run(command("tests/cluster/deploy", arguments), String::new()).await.assert_success();
    wait_webhook().await;
}

/// Waits until the webhook refuses an invalid object. A ready pod becomes an endpoint of the webhook's Service a
/// moment later, and until then the webhook fails open.
pub(super) async fn wait_webhook() {
    let invalid = "{apiVersion: serving.knative.dev/v1, kind: Route, metadata: {name: probe}, spec: {}}";
    eventually("the webhook to answer", async || {
        let output = kubectl_with(
            &format!("-n {SYSTEM_NAMESPACE} create --dry-run=server -f -"),
            format!("---\n{invalid}"),
        )
        .await;
        output.stderr.contains("validate.tidegate.dev").then_some(())
    })
    .await;
}

/// Every program gets the named kubeconfig, so none can fall back on the current context.
pub fn command(program: &str, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace()).env("KUBECONFIG", variable("TIDEGATE_TEST_KUBECONFIG"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

async fn run(mut command: Command, input: String) -> Output {
    let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    let mut stdin = child.stdin.take().unwrap();
    // A failed write is ignored: a program that exits without reading its input says why on standard error.
    let (_, output) =
        tokio::join!(async move { stdin.write_all(input.as_bytes()).await }, child.wait_with_output());
    let (output, text) = (output.unwrap(), |bytes| String::from_utf8(bytes).unwrap());
    Output { is_success: output.status.success(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

fn variable(name: &str) -> String {
    let value = std::env::var(name).ok().filter(|value| !value.is_empty());
    value.unwrap_or_else(|| panic!("{name} is not set; run these tests with tests/cluster/run"))
}
