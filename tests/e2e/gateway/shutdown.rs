//! Starting and stopping the gateway.

use std::net::TcpListener;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use nix::sys::signal::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::kit::{App, Client, Standalone, Transports, Wire, open_body, pool, read_all, test_each};
use crate::harness::{Reply, Setup, eventually, host, request, soon};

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

/// The kernel answers a frame that arrives on a closed socket with a reset, and discards what it has yet to send.
/// So the gateway must not exit merely because it has written the last byte.
#[tokio::test]
async fn a_slow_http2_client_that_keeps_sending_frames_gets_all_of_its_response() {
    const SIZE: usize = 3 << 20;
    let transports = Transports::all().into_iter();
    let over_http2 =
        transports.filter(|transports| matches!(transports.client, Client::Http2) && !transports.app_tls);
    test_each(over_http2, async |mut proxy| {
        // The h2 crate would read the socket as fast as it fills, so a relay sets the pace.
        let (near, far) = tokio::io::duplex(16 << 10);
        let (mut from_client, mut to_client) = tokio::io::split(far);
        let (mut from_gateway, mut to_gateway) = tokio::io::split(proxy.connect().await);
        let upstream = tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_gateway).await });
        let downstream = tokio::spawn(async move {
            let mut piece = vec![0; 16 << 10];
            while let Ok(length @ 1..) = from_gateway.read(&mut piece).await {
                to_client.write_all(&piece[..length]).await?;
                sleep(Duration::from_millis(5)).await;
            }
            to_client.shutdown().await
        });
        // With a browser's windows, flow control does not keep the gateway from finishing early.
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(6 << 20).initial_connection_window_size(15 << 20);
        let (mut client, mut connection) = builder.handshake::<_, Bytes>(near).await.unwrap();
        tokio::spawn(async move {
            // Each change of the window is one more frame to the gateway.
            for window in (15 << 20..).step_by(8 << 20).take(200) {
                connection.set_target_window_size(window);
                if timeout(Duration::from_millis(100), &mut connection).await.is_ok() {
                    return;
                }
            }
            connection.await.ok();
        });

        let get = Request::get(format!("http://{}/", host("app"))).body(()).unwrap();
        let (response, _) = client.send_request(get, true).unwrap();
        let (_request_body, responder) = proxy.accept().await;
        proxy.gateway.signal(Signal::SIGTERM);
        let app = async {
            let mut download = responder.respond(200, Some(SIZE)).await;
            soon("room for the response", download.send(&vec![b'x'; SIZE])).await.unwrap();
            download.finish().await;
            download
        };
        let received = async { read_all(soon("a response", response).await.unwrap().body_mut()).await };
        let (_download, received) = tokio::join!(app, received);
        assert_eq!(received.unwrap().len(), SIZE);

        upstream.abort();
        downstream.abort();
        assert!(proxy.gateway.process.wait_exit().await.success());
    })
    .await;
}
