//! The app that tests and benchmarks put behind Tidegate. It speaks HTTP/1.1 and h2c on one port.
//!
//! | Variable | Effect |
//! |---|---|
//! | `HOST`, `PORT` | Where it listens (`0.0.0.0`, `8080`). It prints `listening on ADDRESS`. |
//! | `APP_START_DELAY_MS` | Waits before it opens the port. |
//! | `APP_READY_DELAY_MS` | `/ready` answers 503 for this long after the port opens. |
//! | `APP_EXIT_CODE` | Exits with this code instead of opening the port. |
//! | `APP_IGNORE_SIGTERM` | If set, ignores SIGTERM. Otherwise it exits at once, dropping its requests. |
//! | `APP_EXIT_DELAY_MS` | Exits this long after SIGTERM. |
//! | `APP_GPUS` | A folder of files. It locks one for its whole life, or exits saying `no free GPU`. |
//! | `APP_STATUS` | The status of every path but `/stats`, `/ready` and `/exit`. |
//! | `APP_BALLAST_MIB` | Fills this much memory, which only `/ballast` touches again. |
//! | `APP_BUSY_TOKEN` | `/busy` answers 403 unless it gets this bearer token. |
//! | `APP_TCP` | If set, speaks no HTTP: it greets with its value and its process id, echoes, and answers a half-close with `bye`. |
//! | `APP_SPAWN_CHILD` | If set, starts a child that sleeps for an hour; its id is `child_pid`. |
//!
//! | Path | Response |
//! |---|---|
//! | any other | Reads the body, then describes the request and the process in JSON (see `describe`). |
//! | `/download?bytes=N` | N bytes, where byte i is `i % 251`. `chunked` omits the length; `stall=MS` pauses halfway. |
//! | `/events?count=N&every=MS` | Server-sent events `data: 0`, `data: 1`, and so on, the first at once. |
//! | `/echo`, `/test.Echo/Say` | Streams the body back as it arrives, as gRPC, with the trailer `grpc-status` (`grpc-status=N`, or 0). |
//! | `/ws` | A WebSocket that echoes. `greet=MS` also sends `hello` after that long. |
//! | `/stats` | The counters, without being counted. |
//! | `/ready`, `/ready/off`, `/ready/on` | 200 or 503; the other two set which. Not counted. |
//! | `/busy`, `/busy/on`, `/busy/off` | 200 while it is busy, and otherwise 204; the other two set which. Not counted. |
//! | `/ballast` | Reads all of the ballast, and says whether it is intact. Not counted. |
//! | `/exit?code=N` | Exits without answering. |
//!
//! On counted paths, `sleep=MS` delays the response head, `status=N` sets the status, and each
//! `header=NAME:VALUE` adds a response header. Query values are taken as written, not decoded.

mod ballast;
mod describe;
mod query;
mod response;
mod routes;
mod state;
mod streams;
mod tcp;

use std::ffi::OsString;
use std::fs::{self, File};
use std::sync::Arc;
use std::time::Duration;
use std::{env, process};

use anyhow::Context;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};

use crate::ballast::Ballast;
use crate::state::App;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    // PID 1 of a container ignores any signal that it has no handler for, so even exiting needs one.
    let mut terminate = signal(SignalKind::terminate())?;
    let exit_delay = Duration::from_millis(env_number("APP_EXIT_DELAY_MS")?.unwrap_or(0));
    tokio::spawn(async move {
        while terminate.recv().await.is_some() {
            if env::var_os("APP_IGNORE_SIGTERM").is_none() {
                if !exit_delay.is_zero() {
                    tokio::time::sleep(exit_delay).await;
                }
                process::exit(0);
            }
            println!("ignoring SIGTERM");
        }
    });

    let _gpu = env::var_os("APP_GPUS").map(take_gpu).transpose()?;
    let mut child_pid = None;
    if env::var_os("APP_SPAWN_CHILD").is_some() {
        let child = process::Command::new("sleep").arg("3600").spawn().context("cannot start the child")?;
        child_pid = Some(child.id());
    }
    if let Some(delay) = env_number("APP_START_DELAY_MS")? {
        tokio::time::sleep(Duration::from_millis(delay)).await;
    }
    if let Some(code) = env_number("APP_EXIT_CODE")? {
        eprintln!("exiting with code {code}");
        process::exit(code.try_into()?);
    }

    let ballast = Ballast::new(env_number("APP_BALLAST_MIB")?.unwrap_or(0).try_into()?);
    let listener = listen()?;
    println!("listening on {}", listener.local_addr()?);
    let ready_delay = Duration::from_millis(env_number("APP_READY_DELAY_MS")?.unwrap_or(0));
    let app = Arc::new(App::new(ready_delay, child_pid, ballast));
    loop {
        let (stream, peer) = listener.accept().await?;
        if let Ok(name) = env::var("APP_TCP") {
            tokio::spawn(tcp::serve(stream, name));
            continue;
        }
        let app = app.clone();
        tokio::spawn(async move {
            let _ = stream.set_nodelay(true);
            let service = service_fn(move |request| routes::handle(app.clone(), peer, request));
            let server = auto::Builder::new(TokioExecutor::new());
            // Tests break connections on purpose, so an error is not worth a line in the log.
            let _ = server.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
        });
    }
}

fn listen() -> anyhow::Result<TcpListener> {
    let host = env::var("HOST").unwrap_or_else(|_| "0.0.0.0".into());
    let port = env_number("PORT")?.unwrap_or(8080).try_into().context("PORT is too large")?;
    let address = std::net::SocketAddr::new(host.parse().context("HOST is not an IP address")?, port);
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address).with_context(|| format!("cannot listen on {address}"))?;
    Ok(socket.listen(4096)?)
}

fn env_number(variable: &str) -> anyhow::Result<Option<u64>> {
    let value = env::var(variable).ok();
    value.map(|value| value.parse().with_context(|| format!("{variable} is not a number"))).transpose()
}

/// Locks the first file in the folder that no other process has locked.
fn take_gpu(folder: OsString) -> anyhow::Result<File> {
    let mut gpus = fs::read_dir(folder)?.flatten().flat_map(|entry| File::open(entry.path()));
    gpus.find(|gpu| gpu.try_lock().is_ok()).context("no free GPU")
}
