//! Test apps that start when the test says so.

use std::net::SocketAddr;
use std::process::Stdio;

use serde_json::json;
use tempfile::TempDir;
use tidegate_proto::{Pool, Protocol};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::pool;
use crate::harness::{Service, eventually, soon, testapp};

/// The test app, as a process that the test starts and Tidegate does not manage.
pub struct App {
    pub address: SocketAddr,
    _process: Child,
}

/// Blocks the instances of a Service before they listen, until the test releases them one at a time.
pub struct StartGate(TempDir);

impl App {
    pub async fn start() -> Self {
        let mut command = Command::new(testapp());
        command
            .env_clear()
            .env("HOST", "127.0.0.1")
            .env("PORT", "0")
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        let mut process = command.spawn().unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap()).lines();
        let line = soon("the app to listen", output.next_line()).await.unwrap().unwrap();
        Self { address: line.strip_prefix("listening on ").unwrap().parse().unwrap(), _process: process }
    }

    pub fn pool(&self) -> Pool {
        pool(&[self.address])
    }

    pub fn h2c_pool(&self) -> Pool {
        Pool { protocol: Protocol::H2c, ..self.pool() }
    }
}

impl StartGate {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A Service at zero, whose instances wait at this gate. Each waits to remove a directory, which only one can do.
    pub fn service(&self, name: &str) -> Service {
        let script = r#"until rmdir "$0" 2>/dev/null; do sleep 0.05; done; exec "$1""#;
        let command = json!(["sh", "-c", script, self.0.path().join("pass"), testapp()]);
        Service::new(name).container("command", command).asleep()
    }

    pub async fn let_one_through(&self) {
        let pass = self.0.path().join("pass");
        std::fs::create_dir(&pass).unwrap();
        eventually("an instance to pass the gate", async || (!pass.exists()).then_some(())).await;
    }
}
