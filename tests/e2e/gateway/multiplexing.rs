//! Calls that share a connection to an h2c app.

use std::future::poll_fn;
use std::time::Duration;

use futures::FutureExt;
use h2::Reason;
use h2::client::ResponseFuture;
use tidegate_proto::{Pool, Timeouts};
use tokio::time::sleep;

use super::kit::{H2App, H2Client, Standalone, read_all};
use crate::harness::{eventually, soon};

async fn outcome(response: ResponseFuture) -> (u16, String) {
    let mut response = soon("a response", response).await.unwrap();
    (response.status().as_u16(), read_all(response.body_mut()).await.unwrap())
}

#[tokio::test]
async fn a_call_that_times_out_or_is_abandoned_ends_alone() {
    let mut app = H2App::new(100).await;
    let response_start = Some(Duration::from_secs(2));
    let timeouts = Timeouts { total: Duration::from_secs(3600), response_start, idle: None };
    let gateway = Standalone::one_worker(Pool { timeouts, ..app.pool() }).await;
    let client = H2Client::connect(&gateway).await;

    // On a slow machine the pooled connection may expire between the calls, so try until they share one.
    let (mut stream, mut output, mut others) = eventually("calls on one connection", async || {
        let response = client.post("").await;
        let mut first = app.next().await;
        let output = first.reply.send_response(http::Response::new(()), false).unwrap();
        let stream = response.await.unwrap().into_body();
        let others = [(client.post("").await, app.next().await), (client.post("").await, app.next().await)];
        let is_shared = others.iter().all(|(_, call)| call.connection == first.connection);
        is_shared.then_some((stream, output, Vec::from(others)))
    })
    .await;

    let (abandoned, mut call) = others.remove(0);
    drop(abandoned);
    assert_eq!(soon("a reset", poll_fn(|cx| call.reply.poll_reset(cx))).await.unwrap(), Reason::CANCEL);
    let (late, mut call) = others.remove(0);
    assert_eq!(outcome(late).await.0, 504);
    assert_eq!(soon("a reset", poll_fn(|cx| call.reply.poll_reset(cx))).await.unwrap(), Reason::CANCEL);

    output.send_data("still here".into(), true).unwrap();
    assert_eq!(read_all(&mut stream).await.unwrap(), "still here");
}

#[tokio::test]
async fn a_post_is_sent_again_only_if_the_app_says_that_it_has_not_begun() {
    let mut app = H2App::new(100).await;
    let gateway = Standalone::one_worker(app.pool()).await;
    let client = H2Client::connect(&gateway).await;

    let refused = client.post("order").await;
    app.next().await.reply.send_reset(Reason::REFUSED_STREAM);
    app.next().await.echo().await;
    assert_eq!(outcome(refused).await, (200, "order".into()));

    let broken = client.post("order").await;
    app.next().await.reply.send_reset(Reason::INTERNAL_ERROR);
    assert_eq!(outcome(broken).await.0, 502);
}

#[tokio::test]
async fn an_app_that_takes_few_streams_gets_more_connections() {
    let mut app = H2App::new(2).await;
    let gateway = Standalone::one_worker(app.pool()).await;
    let client = H2Client::connect(&gateway).await;
    for burst in [1, 5, 40] {
        let (mut responses, mut calls) = (Vec::new(), Vec::new());
        for n in 0..burst {
            responses.push(client.post(&n.to_string()).await);
        }
        while calls.len() < burst {
            calls.push(app.next().await);
        }
        for call in calls {
            call.echo().await;
        }
        for (n, response) in responses.into_iter().enumerate() {
            assert_eq!(outcome(response).await, (200, n.to_string()));
        }
    }
}

#[tokio::test]
async fn a_held_body_that_fills_its_window_arrives_whole() {
    let mut app = H2App::new(100).await;
    for length in [65_535, 65_536, 65_537] {
        let mut gateway = Standalone::one_worker(Pool { endpoints: Vec::new(), ..app.pool() }).await;
        let text = "x".repeat(length);
        let response = H2Client::connect(&gateway).await.post(&text).await;
        gateway.wait_held(1).await;
        gateway.set("app", app.pool()).await;
        app.next().await.echo().await;
        assert!(outcome(response).await == (200, text), "{length}");
    }
}

/// Servers built on hyper close a connection on which more than 20 streams were reset before they were taken up.
#[tokio::test]
async fn cancellations_by_other_clients_never_add_up_on_the_connection_of_a_running_post() {
    let mut app = H2App::new(100).await;
    let gateway = Standalone::one_worker(app.pool()).await;
    let bystander = H2Client::connect(&gateway).await;
    // A connection is shared only once it has carried a response.
    let warm_up = bystander.post("").await;
    app.next().await.echo().await;
    outcome(warm_up).await;
    let payment = bystander.post("pay").await;
    let running = app.next().await;

    let (mut responses, mut calls) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let client = H2Client::connect(&gateway).await;
        for _ in 0..15 {
            responses.push(client.post("search").await);
            calls.push(app.next().await);
        }
    }
    drop(responses);
    gateway.wait_running(1).await;
    sleep(Duration::from_millis(300)).await;
    let mut resets = 0;
    for call in calls.iter_mut().filter(|call| call.connection == running.connection) {
        if poll_fn(|cx| call.reply.poll_reset(cx)).now_or_never().is_some() {
            resets += 1;
        }
    }
    assert!(resets <= 20, "{resets} streams were reset at once beside the POST");
    running.echo().await;
    assert_eq!(outcome(payment).await, (200, "pay".into()));
}
