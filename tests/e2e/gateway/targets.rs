//! Request targets with bytes that RFC 3986 forbids, as scripts, devices and old browsers send them.

use tidegate_proto::{RouteId, Update};
use tokio::io::AsyncBufReadExt;

use super::kit::{Mock, Standalone, Wire, route};
use crate::harness::{host, soon};

async fn get(gateway: &Standalone, target: &[u8]) -> Wire {
    let mut client = Wire::to(gateway).await;
    client
        .send([b"GET ", target, format!(" HTTP/1.1\r\nHost: {}\r\n\r\n", host("app")).as_bytes()].concat())
        .await;
    client
}

/// Answers the client's request as the app, and returns the request line that the app had.
async fn forwarded_line(client: &mut Wire, app: &Mock) -> Result<String, String> {
    let mut upstream = tokio::select! {
        upstream = app.accept() => upstream,
        refusal = client.head() => return Err(refusal),
    };
    let mut line = Vec::new();
    soon("a request line", upstream.0.read_until(b'\n', &mut line)).await.unwrap();
    upstream.head().await;
    upstream.send("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok").await;
    assert_eq!(client.message().await.1, "ok");
    Ok(line.trim_ascii_end().escape_ascii().to_string())
}

#[tokio::test]
async fn every_visible_or_high_byte_reaches_the_app_unchanged_in_a_path_and_in_a_query() {
    let app = Mock::new().await;
    let gateway = Standalone::serving([("app", app.pool())]).await;
    // `#` starts a fragment and `%` an escape, so neither stands for itself.
    let bytes = (b'!'..=b'~').chain(0x80..=0xff).filter(|byte| !b"#%".contains(byte));
    let mut targets = vec![br#"/query?q=up{job="a"}&r=100%"#.to_vec(), "/café?name=é".into()];
    for byte in bytes {
        targets.extend([vec![b'/', b'a', byte, b'b'], vec![b'/', b'?', b'a', byte, b'b']]);
    }
    for target in targets {
        let line = forwarded_line(&mut get(&gateway, &target).await, &app).await;
        assert_eq!(line, Ok(format!("GET {} HTTP/1.1", target.escape_ascii())));
    }
}

#[tokio::test]
async fn dot_segments_are_resolved_without_changing_the_other_bytes() {
    let app = Mock::new().await;
    let gateway = Standalone::serving([("app", app.pool())]).await;
    let line = forwarded_line(&mut get(&gateway, b"/x/../caf\xe9%E9`?q=<\xe9%3C").await, &app).await;
    assert_eq!(line.unwrap(), r"GET /caf\xe9%E9`?q=<\xe9%3C HTTP/1.1");
}

#[tokio::test]
async fn a_space_or_a_control_byte_in_a_target_gets_400() {
    let app = Mock::new().await;
    let gateway = Standalone::serving([("app", app.pool())]).await;
    for byte in (0..=b' ').chain([0x7f]) {
        for target in [[b'/', b'a', byte, b'b'], [b'/', b'?', byte, b'b']] {
            let outcome = forwarded_line(&mut get(&gateway, &target).await, &app).await;
            assert!(
                outcome.as_ref().is_err_and(|head| head.starts_with("http/1.1 400")),
                "{target:?}: {outcome:?}"
            );
        }
    }
}

#[tokio::test]
async fn an_http_1_0_request_without_a_host_matches_the_rule_for_any_host() {
    let app = Mock::new().await;
    let mut gateway = Standalone::serving([("app", app.pool())]).await;
    let mut any_host = route("any", "app");
    any_host.hosts[0].names = vec!["*".into()];
    gateway
        .update(Update { routes: [(RouteId::new("any"), Some(any_host))].into(), ..Update::default() })
        .await;

    let mut client = Wire::to(&gateway).await;
    client.send("GET /old HTTP/1.0\r\n\r\n").await;
    assert_eq!(forwarded_line(&mut client, &app).await.unwrap(), "GET /old HTTP/1.1");

    let mut client = Wire::to(&gateway).await;
    client.send("GET /new HTTP/1.1\r\n\r\n").await;
    assert!(client.head().await.starts_with("http/1.1 400"), "HTTP/1.1 requires a host");
}
