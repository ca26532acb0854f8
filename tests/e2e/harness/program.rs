//! Other people's servers, run on loopback for one test. The cluster tests use this too.

use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;
use tokio::net::{TcpSocket, TcpStream};
use tokio::process::{Child, Command};

use super::eventually;

/// Dropping it kills it, and prints its log if the test has failed.
pub struct Program {
    process: Child,
    log: NamedTempFile,
}

/// A port that no other test can get. It does not listen, so a server that is told of it can bind it too.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        Self::reserve_at(([127, 0, 0, 1], 0).into()).unwrap()
    }

    pub fn reserve_at(address: SocketAddr) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Self(socket))
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }
}

impl Program {
    /// Returns once it accepts connections at `address`.
    pub async fn start(command: &mut Command, address: SocketAddr) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = || File::options().append(true).open(&log).unwrap();
        let name = Path::new(command.as_std().get_program()).display().to_string();
        let process =
            command.stdin(Stdio::null()).stdout(output()).stderr(output()).kill_on_drop(true).spawn();
        let process = process
            .unwrap_or_else(|error| panic!("cannot run {name}: {error}; .ci/run shows how to install it"));
        let mut program = Self { process, log };
        eventually(&format!("{name} to listen"), async || {
            assert_eq!(program.process.try_wait().unwrap(), None, "{name} has exited");
            TcpStream::connect(address).await.ok()
        })
        .await;
        program
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.id().unwrap().cast_signed()), signal).unwrap();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}
