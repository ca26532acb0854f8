//! Tunnels: `Upgrade` over HTTP/1.1, and WebSockets over HTTP/2.

use futures::{SinkExt, StreamExt};
use tidegate_proto::Protocol;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::kit::{
    App, BlockedSender, Client, Mock, Proxy, Receiver, Sender, Standalone, Transports, Wire, test_each,
    websocket,
};
use crate::harness::{host, soon};

/// One end of a tunnel.
struct End {
    sender: Sender,
    receiver: Receiver,
}

fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = head.lines().filter_map(|line| line.split_once(": "));
    fields.find(|(field, _)| field.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// Checks the handshake on both sides, and returns the client's end and the app's.
async fn open_websocket(proxy: &Proxy) -> (End, End) {
    let (client_sender, response) = proxy.websocket().await;
    let (head, app_receiver, responder) = proxy.accept_http1().await;
    assert!(head.starts_with("GET / HTTP/1.1\r\n"), "{head}");
    for (name, value) in [
        ("connection", "upgrade"),
        ("upgrade", "websocket"),
        ("sec-websocket-version", "13"),
        ("sec-websocket-protocol", "chat"),
    ] {
        assert_eq!(header(&head, name).map(str::to_lowercase).as_deref(), Some(value), "{head}");
    }
    assert_eq!(header(&head, "transfer-encoding"), None);
    let key = header(&head, "sec-websocket-key").unwrap();
    assert_eq!(key.len(), 24, "a key is 16 bytes in Base64");

    let accept = derive_accept_key(key.as_bytes());
    let headers = format!(
        "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Protocol: chat\r\nSec-WebSocket-Accept: {accept}"
    );
    let app_sender = responder.respond_http1(101, &headers).await;
    let (status, head, client_receiver) = response.head().await;
    let expected = match proxy.transports.client {
        Client::Http1 => (101, Some("websocket")),
        Client::Http2 => (200, None),
    };
    assert_eq!((status, header(&head, "upgrade")), expected);
    assert_eq!(header(&head, "sec-websocket-protocol"), Some("chat"));
    (
        End { sender: client_sender, receiver: client_receiver },
        End { sender: app_sender, receiver: app_receiver },
    )
}

/// Passes an empty WebSocket ping.
async fn assert_passes(sender: &mut Sender, receiver: &mut Receiver) {
    soon("room in the tunnel", sender.send(b"\x89\0")).await.unwrap();
    assert_eq!(receiver.take(2).await, b"\x89\0");
}

#[tokio::test]
async fn each_direction_of_a_websocket_moves_while_the_other_is_blocked() {
    test_each(Transports::all(), async |proxy| {
        let (mut client, mut app) = open_websocket(&proxy).await;
        let blocked = BlockedSender::fill(client.sender).await;
        assert_passes(&mut app.sender, &mut client.receiver).await;
        client.sender = blocked.drain(&mut app.receiver).await;

        let blocked = BlockedSender::fill(app.sender).await;
        assert_passes(&mut client.sender, &mut app.receiver).await;
        blocked.drain(&mut client.receiver).await;
    })
    .await;
}

#[tokio::test]
async fn a_half_close_passes_through_a_tunnel_and_leaves_the_other_direction_open() {
    for client_closes_first in [true, false] {
        test_each(Transports::all(), async |proxy| {
            let (client, app) = open_websocket(&proxy).await;
            let (mut first, mut second) = if client_closes_first { (client, app) } else { (app, client) };
            first.sender.half_close().await;
            assert_eq!(second.receiver.next().await, b"");
            assert_passes(&mut second.sender, &mut first.receiver).await;
            proxy.gateway.wait_running(1).await;

            second.sender.half_close().await;
            assert_eq!(first.receiver.next().await, b"");
            proxy.gateway.wait_running(0).await;
        })
        .await;
    }
}

#[tokio::test]
async fn a_client_that_leaves_a_blocked_tunnel_frees_its_slot() {
    test_each(Transports::all(), async |proxy| {
        let (client, _app) = open_websocket(&proxy).await;
        let blocked = BlockedSender::fill(client.sender).await;
        proxy.gateway.wait_running(1).await;
        drop((blocked, client.receiver));
        proxy.gateway.wait_running(0).await;
    })
    .await;
}

#[tokio::test]
async fn a_client_learns_that_the_app_declined_its_websocket() {
    let to_http1_apps = Transports::all().into_iter().filter(|transports| transports.app == Protocol::Http1);
    test_each(to_http1_apps, async |proxy| {
        for declined_with in [403, 200] {
            let (_sender, response) = proxy.websocket().await;
            let (_, _receiver, responder) = proxy.accept_http1().await;
            let mut download =
                responder.respond_http1(declined_with, "Content-Length: 2\r\nConnection: close").await;
            download.send(b"no").await.unwrap();
            let (status, _, mut body) = response.head().await;
            if matches!((proxy.transports.client, declined_with), (Client::Http2, 200)) {
                assert!(
                    status >= 400,
                    "a {status} would tell the sender of a CONNECT that its tunnel is open"
                );
            } else {
                assert_eq!((status, body.take(2).await), (declined_with, b"no".into()));
            }
        }
    })
    .await;
}

#[tokio::test]
async fn an_upgrade_to_any_protocol_but_h2c_is_tunnelled() {
    let from_http1_clients =
        Transports::all().into_iter().filter(|transports| matches!(transports.client, Client::Http1));
    test_each(from_http1_clients, async |proxy| {
        for (line, protocol) in
            [("POST /vpn", "vpn-control"), ("GET /exec", "SPDY/3.1"), ("GET /", "WebSocket")]
        {
            let headers = format!("Connection: keep-alive, Upgrade\r\nUpgrade: {protocol}");
            let (mut client_sender, response) = proxy.send_http1_head(line, &headers).await;
            let (head, mut app_receiver, responder) = proxy.accept_http1().await;
            assert!(head.starts_with(line), "{head}");
            assert!(
                header(&head, "upgrade").is_some_and(|value| value.eq_ignore_ascii_case(protocol)),
                "{head}"
            );

            let mut app_sender =
                responder.respond_http1(101, &format!("Connection: Upgrade\r\nUpgrade: {protocol}")).await;
            let (status, head, mut client_receiver) = response.head().await;
            assert_eq!((status, header(&head, "upgrade")), (101, Some(&*protocol.to_lowercase())));
            assert_passes(&mut client_sender, &mut app_receiver).await;
            assert_passes(&mut app_sender, &mut client_receiver).await;
        }
    })
    .await;
}

#[tokio::test]
async fn bytes_that_arrive_together_with_either_head_enter_the_tunnel() {
    let app = Mock::new().await;
    let gateway = Standalone::serving([("app", app.pool())]).await;
    let upgrade = "Connection: Upgrade\r\nUpgrade: custom\r\n\r\n";
    let mut client = Wire::to(&gateway).await;
    client.send(format!("GET / HTTP/1.1\r\nHost: {}\r\n{upgrade}from the client", host("app"))).await;
    let mut upstream = app.accept().await;
    upstream.head().await;
    upstream.send(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}from the app")).await;
    assert!(client.head().await.starts_with("http/1.1 101"));
    assert_eq!(client.through("app").await, "from the app");
    assert_eq!(upstream.through("client").await, "from the client");
}

/// A tunnel of HTTP/2 would carry further requests past the gateway's access rules.
#[tokio::test]
async fn no_tunnel_opens_for_h2c_or_unasked() {
    let app = Mock::new().await;
    let gateway = Standalone::serving([("app", app.pool())]).await;
    for asked in ["Upgrade: h2c", "Upgrade: H2C", "Upgrade: custom, h2c", "Accept: */*"] {
        let mut client = Wire::asking(&gateway, "GET /", &["Connection: Upgrade", asked]).await;
        let mut upstream = app.accept().await;
        let head = upstream.head().await;
        assert!(!head.contains("h2c"), "{head}");
        upstream
            .send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n")
            .await;
        let head = client.head().await;
        assert!(head.starts_with("http/1.1 502"), "{asked}: {head}");
    }
}

#[tokio::test]
async fn a_websocket_reaches_a_real_app_that_is_declared_as_h2c() {
    let app = App::start().await;
    let gateway = Standalone::serving([("app", app.h2c_pool())]).await;
    let mut socket = websocket(&gateway, "app", "/ws").await;
    socket.send("hello".into()).await.unwrap();
    assert_eq!(soon("the echo", socket.next()).await.unwrap().unwrap(), "hello".into());
    assert_eq!(gateway.get("app", "/").await.json()["protocol"], "HTTP/2.0");
}
