//! The commands' HTTP client for the admin port, against servers that are not a healthy `tidegate run`.

use std::net::SocketAddr;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};
use tokio::process::Command;

use crate::harness::soon;

/// A server that answers every request with these bytes, and then closes the connection.
async fn server_sending(response: Vec<u8>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut lines = BufReader::new(&mut client).lines();
            while !lines.next_line().await.unwrap().unwrap().is_empty() {}
            // The client hangs up early on a response that is too large.
            let _ = client.write_all(&response).await;
        }
    });
    address
}

/// Runs `tidegate status` against this admin port, expects it to fail, and returns its standard error.
async fn status_error(admin: SocketAddr, environment: &[(&str, &str)]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
    command.args(["status", "--admin", &admin.to_string()]).env_clear().envs(environment.iter().copied());
    let output = soon("status exits", command.output()).await.unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn the_admin_port_is_reached_without_a_proxy_or_ca_certificates() {
    let admin = server_sending(b"HTTP/1.1 503 x\r\n\r\nfrom the admin port".into()).await;
    let proxy = format!("http://{}", server_sending(b"HTTP/1.1 502 x\r\n\r\nfrom the proxy".into()).await);
    let environment = [("http_proxy", proxy.as_str()), ("ALL_PROXY", &proxy), ("SSL_CERT_FILE", "/dev/null")];
    let expected = format!("error: {admin} answered 503 Service Unavailable: from the admin port\n");
    assert_eq!(status_error(admin, &environment).await, expected);
}

#[tokio::test]
async fn a_refused_connection_is_reported_with_the_fix() {
    // A socket that is bound but does not listen keeps the port from other tests.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let admin = socket.local_addr().unwrap();
    let error = status_error(admin, &[]).await;
    let expected = format!("answers at {admin}; give its --admin-listen as --admin: Connection refused");
    assert!(error.contains(&expected), "{error}");
}

#[tokio::test]
async fn an_unexpected_response_is_reported_with_its_address() {
    let oversized = [b"HTTP/1.1 200 OK\r\n\r\n".as_slice(), &vec![b' '; 65 << 20]].concat();
    for (response, expected) in [
        (b"HTTP/1.1 302 Found\r\nlocation: /\r\n\r\n\x1bmoved".into(), "answered 302 Found: moved"),
        (b"HTTP/1.1 200 OK\r\n\r\n<html>".into(), "is not the admin port of Tidegate"),
        (b"SSH-2.0-server\r\n".into(), "no HTTP response came from"),
        (oversized, "length limit exceeded"),
    ] {
        let admin = server_sending(response).await;
        let error = status_error(admin, &[]).await;
        assert!(error.contains(expected) && error.contains(&admin.to_string()), "{error}");
    }
}
