//! Starting and stopping the gateway.

use std::net::TcpListener;

use nix::sys::signal::Signal;
use tokio::net::TcpStream;

use super::kit::{App, Client, Standalone, Wire, open_body, pool};
use crate::harness::{Reply, Setup, eventually, request};

#[tokio::test]
async fn a_port_in_use_ends_the_process_with_the_flag_to_change() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for flag in ["--listen", "--internal-listen", "--admin-listen"] {
        let mut gateway = Setup::gateway_alone().args(&[flag, &address]).spawn();
        assert_eq!(gateway.wait_exit().await.code(), Some(1));
        let error = gateway.wait_log("error:").await;
        assert!(error.contains(&address) && error.contains("in use") && error.ends_with(flag), "{error}");
    }
}

#[tokio::test]
async fn during_the_shutdown_delay_it_still_accepts_but_closes_after_each_response() {
    let (app, mut gateway) = (App::start().await, Standalone::start(&["--shutdown-delay", "1h"]).await);
    gateway.set("app", app.pool()).await;
    let mut old = Wire::asking(&gateway, "GET /", &[]).await;
    assert!(old.message().await.0.contains("connection: keep-alive"));

    gateway.signal(Signal::SIGTERM);
    gateway.wait_log("reconnect elsewhere").await;
    for mut client in [old, Wire::to(&gateway).await] {
        client.request("GET /", &[]).await;
        let (head, _) = client.message().await;
        assert!(head.starts_with("http/1.1 200") && head.contains("connection: close"), "{head}");
        assert_eq!(client.rest().await, "");
    }
}

#[tokio::test]
async fn it_finishes_running_and_held_requests_and_then_exits_despite_idle_clients() {
    let (app, mut gateway) = (App::start().await, Standalone::start(&["--shutdown-delay", "0s"]).await);
    gateway.set("app", app.pool()).await;
    gateway.set("asleep", pool(&[])).await;
    let mut idle = Wire::asking(&gateway, "GET /", &[]).await;
    idle.message().await;
    let _silent = Wire::to(&gateway).await;
    let (chunks, upload) = open_body();
    let running = Client::Http2.open(&gateway, request("POST", "app", "/echo").body(upload).unwrap()).await;
    let held = tokio::spawn(gateway.get("asleep", "/"));
    gateway.wait_held(1).await;

    gateway.signal(Signal::SIGTERM);
    eventually("the port to close", async || TcpStream::connect(gateway.address).await.err()).await;
    gateway.set("asleep", app.pool()).await;
    let held = held.await.unwrap();
    assert_eq!((held.status.as_u16(), held.header("connection")), (200, Some("close")));
    chunks.unbounded_send("last".into()).unwrap();
    drop(chunks);
    assert_eq!(Reply::read(running).await.text(), "last");
    assert!(gateway.process.wait_exit().await.success());
}
