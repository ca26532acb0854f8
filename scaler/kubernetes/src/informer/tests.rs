//! Watches against a mock API server on a real socket.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::*;

/// Starts a watch, and gives the server's socket and the names of the objects that the watch reports.
async fn start_watch() -> (TcpListener, mpsc::UnboundedReceiver<String>) {
    #[expect(deprecated, reason = "the provider that the binary installs")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", server.local_addr().unwrap());
    let api = Api::<ConfigMap>::all(client(kube::Config::new(url.parse().unwrap())).unwrap());
    let (sender, names) = mpsc::unbounded_channel();
    tokio::spawn(run("ConfigMaps", api, watcher::Config::default(), move |change| {
        if let Change::Put(object) = change {
            sender.send(object.metadata.name.unwrap()).unwrap();
        }
    }));
    (server, names)
}

/// Answers the next request, and gives its first line. The body lasts until the connection is dropped.
async fn answer(server: &TcpListener, status: u16, body: &str) -> (String, TcpStream) {
    let (mut stream, _) = timeout(Duration::from_secs(30), server.accept()).await.unwrap().unwrap();
    let mut lines = BufReader::new(&mut stream).lines();
    let request = lines.next_line().await.unwrap().unwrap();
    while !lines.next_line().await.unwrap().unwrap().is_empty() {}
    stream
        .write_all(format!("HTTP/1.1 {status} \r\nconnection: close\r\n\r\n{body}").as_bytes())
        .await
        .unwrap();
    (request, stream)
}

#[tokio::test]
async fn a_watch_that_falls_silent_is_resumed_on_a_new_connection() {
    let (server, mut names) = start_watch().await;
    answer(&server, 200, &json!({"metadata": {"resourceVersion": "7"}, "items": []}).to_string()).await;
    let (_, _silent) = answer(&server, 200, "").await;

    let added = json!({"type": "ADDED", "object": {"metadata": {"name": "missed", "resourceVersion": "8"}}});
    let (request, _open) = answer(&server, 200, &format!("{added}\n")).await;
    assert!(request.contains("watch=true") && request.contains("resourceVersion=7"), "{request}");
    assert_eq!(names.recv().await.unwrap(), "missed");
}

#[tokio::test]
async fn a_listing_that_keeps_failing_is_tried_ever_less_often() {
    let (server, _names) = start_watch().await;
    for _ in 0..3 {
        answer(&server, 500, "").await;
    }
    let (_, fourth) = answer(&server, 500, "").await;
    let failed = Instant::now();
    drop(fourth);
    answer(&server, 500, "").await;
    assert!(failed.elapsed() >= 8 * FIRST_RETRY_DELAY);
}

#[test]
fn retry_delays_are_bounded_and_differ_between_watches() {
    let [one, another] = [(); 2].map(|()| Vec::from_iter(retry_delays().take(20)));
    assert_ne!(one, another);
    assert!(one.iter().all(|delay| *delay <= 2 * MAX_RETRY_DELAY), "{one:?}");
}
