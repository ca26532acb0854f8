//! No-wake requests at the moment when an app goes to sleep, and what `why` says of long requests and drains.

use std::time::Duration;

use futures::{SinkExt, StreamExt};
use tokio::time::sleep;

use super::{put, sleepy};
use crate::gateway::kit::websocket;
use crate::harness::{Load, Service, Tidegate, body, host, open, request, soon};

const NO_WAKE_PATHS: &str = "tidegate.dev/no-wake-paths";

#[tokio::test]
async fn no_wake_streams_do_not_hold_up_the_drain() {
    let tidegate =
        Tidegate::start(sleepy("app").annotation(NO_WAKE_PATHS, "/ws, /events")).await.routed().await;
    assert_eq!(tidegate.get("app", "/").await.status, 200);
    let mut socket = websocket(&tidegate, "app", "/ws").await;
    socket.send("ping".into()).await.unwrap();
    assert!(socket.next().await.unwrap().unwrap().is_text());
    let events = request("GET", "app", "/events?count=10000&every=100").body(body("")).unwrap();
    let _events = open(tidegate.address, events).await.unwrap();

    // The drain timeout is five minutes, and the test's deadline one.
    assert!(soon("the socket to be closed", socket.next()).await.unwrap().unwrap().is_close());
    tidegate.wait_processes("app", 0).await;
}

#[tokio::test]
async fn a_slow_no_wake_request_ends_well_and_others_are_served_meanwhile() {
    let tidegate = Tidegate::start(sleepy("app").annotation(NO_WAKE_PATHS, "/save/*")).await.routed().await;
    assert_eq!(tidegate.get("app", "/").await.status, 200);
    let upload = tokio::spawn(tidegate.send(put("/save/big?sleep=12000")));
    tidegate.wait_why("app", "PUT /save/big from 127.0.0.1 has been open").await;
    for _ in 0..3 {
        assert_eq!(tidegate.send(put("/save/small")).await.verdict(), (200, ""));
        sleep(Duration::from_millis(500)).await;
    }
    assert_eq!(upload.await.unwrap().verdict(), (200, ""));
    tidegate.wait_processes("app", 0).await;
}

#[tokio::test]
async fn why_names_a_long_request_among_many_and_the_cause_of_its_drain() {
    let tidegate = Tidegate::start(Service::new("app")).await.routed().await;
    // The gateway samples the first request of each second, and under this load that is some other.
    let load = Load::start(tidegate.address, &host("app"), "/?sleep=5", 4);
    load.wait_served(50).await;
    let _report = tokio::spawn(tidegate.get("app", "/report?sleep=100000"));
    tidegate.wait_why("app", "GET /report from 127.0.0.1 has been open").await;
    load.finish().await.assert_flawless();

    tidegate.edit(Service::new("app").env("COLOUR", "red")).await;
    let why = tidegate.wait_why("app", "drains because no route gives this Revision traffic").await;
    assert!(why.contains("GET /report from 127.0.0.1"), "{why}");
}
