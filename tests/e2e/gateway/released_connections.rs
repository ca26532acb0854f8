//! A request's timeout never cuts a connection that the request has given up.

use std::time::Duration;

use futures::future::join_all;
use tidegate_proto::{Forwarding, RouteId, Update};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpSocket;
use tokio::time::{Instant, sleep};

use super::kit::{Mock, Standalone, Wire, route};

const PIECE: usize = 1000;
/// Too large for the room left in the kernel's full queues, but small enough to fit beside one `PIECE` in the
/// gateway's write buffer of 8 KiB.
const LAST_PIECE: usize = 6800;

/// The bytes in the kernel's queues for one of the test's own loopback connections.
async fn queued(ports: [u16; 2]) -> usize {
    // The test's four cases share one thread, and this read is slow on a busy machine. Blocking on it would keep
    // the other cases' mock apps silent until the gateway's read timeout.
    let table = tokio::fs::read_to_string("/proc/net/tcp").await.unwrap();
    let is_ours = |line: &&str| ports.iter().all(|port| line.contains(&format!(":{port:04X} ")));
    let queues =
        table.lines().filter(is_ours).flat_map(|line| line.split_whitespace().nth(4).unwrap().split(':'));
    queues.map(|bytes| usize::from_str_radix(bytes, 16).unwrap()).sum()
}

fn chunk(length: usize) -> String {
    format!("{length:x}\r\n{}\r\n", "x".repeat(length))
}

/// Ends a response with its last piece in the gateway's own buffer, where it stays since the client does not read.
/// The gateway then releases its connection to the app while the request's timeout is still running.
async fn overfill(app: &mut Wire, ports: [u16; 2]) {
    app.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n").await;
    for pieces in 1.. {
        app.send(chunk(PIECE)).await;
        let sent = Instant::now();
        while queued(ports).await < pieces * chunk(PIECE).len() {
            if sent.elapsed() > Duration::from_millis(500) {
                return app.send(chunk(LAST_PIECE) + &chunk(0)).await;
            }
            sleep(Duration::from_millis(1)).await;
        }
    }
}

async fn next_request_outlives_the_timeout(header: &str, pause: Duration) {
    let app = Mock::new().await;
    let mut gateway = Standalone::one_worker(app.pool()).await;
    let mut timed = route("timed", "app");
    let read_timeout = Duration::from_secs(4);
    timed.hosts[0].rules[0].forwarding =
        Forwarding { read_timeout: Some(read_timeout), ..Forwarding::default() };
    gateway
        .update(Update { routes: [(RouteId::new("timed"), Some(timed))].into(), ..Update::default() })
        .await;

    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    nix::sys::socket::setsockopt(&socket, nix::sys::socket::sockopt::TcpMaxSeg, &1400).unwrap();
    let stream = socket.connect(gateway.address).await.unwrap();
    let ports = [gateway.address.port(), stream.local_addr().unwrap().port()];
    let mut stalled = Wire(BufReader::new(stream));
    let host = "Host: timed.default.localhost";
    stalled.send(format!("GET / HTTP/1.1\r\n{host}\r\nConnection: close\r\n{header}\r\n\r\n")).await;
    let mut bystander = Wire::to(&gateway).await;
    let mut upstream = app.accept().await;
    upstream.head().await;
    overfill(&mut upstream, ports).await;

    // After a short pause the next request reuses the connection. After a long one that connection has been closed,
    // and the new one gets the same descriptor number.
    sleep(pause).await;
    bystander.request("POST /", &["Content-Length: 0", header]).await;
    if !upstream.0.fill_buf().await.is_ok_and(|bytes| !bytes.is_empty()) {
        upstream = app.accept().await;
    }
    upstream.head().await;
    sleep(read_timeout).await;
    upstream.answer("still here").await;
    assert_eq!(bystander.message().await.1, "still here");
}

#[tokio::test]
async fn a_timeout_spares_the_next_user_of_its_connection_or_descriptor() {
    let pauses = [Duration::from_millis(200), Duration::from_millis(1500)];
    let runs = ["Accept: */*", "TE: trailers"]
        .map(|header| pauses.map(|pause| next_request_outlives_the_timeout(header, pause)));
    join_all(runs.into_iter().flatten()).await;
}
