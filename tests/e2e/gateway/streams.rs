//! WebSockets, server-sent events and gRPC.

use std::time::Duration;

use futures::{SinkExt, StreamExt};
use http_body_util::BodyExt;
use tokio::time::sleep;

use super::kit::{App, Client, GRPC, Standalone, next_data, open_body, websocket};
use crate::harness::{Reply, Service, Tidegate, body, documents, eventually, request, soon};

/// The app sends one event and then nothing for an hour, so a buffer would keep it for that long.
const ONE_EVENT: &str = "/events?every=3600000";

#[tokio::test]
async fn each_small_message_from_a_cold_app_passes_before_the_next_is_sent() {
    let apps = documents(&[&Service::new("sse").asleep(), &Service::new("grpc").h2c().asleep()]);
    let tidegate = Tidegate::start(apps).await.routed().await;
    for client in Client::BOTH {
        assert_eq!(next_data(&mut client.open_get(&tidegate, "sse", ONE_EVENT).await).await, "data: 0\n\n");
    }

    let (messages, upload) = open_body();
    let call =
        request("POST", "grpc", "/echo?grpc-status=5").header("content-type", GRPC).header("te", "trailers");
    let mut call = Client::Http2.open(&tidegate, call.body(upload).unwrap()).await;
    for n in 0..10 {
        messages.unbounded_send(format!("message {n}").into()).unwrap();
        assert_eq!(next_data(&mut call).await, format!("message {n}"));
    }
    drop(messages);
    assert_eq!(Reply::read(call).await.trailers["grpc-status"], "5");
}

#[tokio::test]
async fn the_start_of_a_response_with_a_length_is_not_kept_back() {
    let tidegate = Tidegate::start(Service::new("slow")).await.routed().await;
    let mut response = Client::Http1.open_get(&tidegate, "slow", "/download?bytes=4&stall=3600000").await;
    assert_eq!(next_data(&mut response).await, [0, 1][..]);
}

#[tokio::test]
async fn a_stream_keeps_its_slot_until_the_client_cancels_and_the_app_hears_of_it() {
    let one_slot = |name| Service::new(name).spec("containerConcurrency", 1).scaling("max-scale", 1);
    let tidegate =
        Tidegate::start(documents(&[&one_slot("plain"), &one_slot("h2c").h2c()])).await.routed().await;
    for client in Client::BOTH {
        for service in ["plain", "h2c"] {
            let stream = client.open_get(&tidegate, service, ONE_EVENT).await;
            let next = tokio::spawn(tidegate.get(service, "/"));
            tidegate.wait_held(1).await;
            drop(stream);
            assert_eq!(next.await.unwrap().status, 200);
            let idle =
                async || (tidegate.get(service, "/stats").await.json()["in_flight"] == 0).then_some(());
            eventually("the app to see the cancellation", idle).await;
        }
    }
}

#[tokio::test]
async fn established_streams_outlive_the_response_start_timeout_and_new_routes() {
    let app = |name| Service::new(name).spec("responseStartTimeoutSeconds", 2).asleep();
    let (plain, grpc) = (app("plain"), app("grpc").h2c());
    let tidegate = Tidegate::start(documents(&[&plain, &grpc])).await.routed().await;

    let mut socket = websocket(&tidegate, "plain", "/ws?greet=0").await;
    assert_eq!(soon("the greeting", socket.next()).await.unwrap().unwrap(), "hello".into());
    let events = Client::Http1.open_get(&tidegate, "plain", "/events?count=2&every=3000").await;
    let (messages, upload) = open_body();
    let call = request("POST", "grpc", "/echo").header("content-type", GRPC).body(upload).unwrap();
    let call = Client::Http2.open(&tidegate, call).await;

    tidegate.edit(documents(&[&plain, &grpc, &app("added")])).await;
    sleep(Duration::from_millis(2500)).await;
    tidegate.wait_ready("added").await;
    assert_eq!(tidegate.get("added", "/").await.status, 200);

    socket.send("still there?".into()).await.unwrap();
    assert_eq!(soon("the echo", socket.next()).await.unwrap().unwrap(), "still there?".into());
    assert_eq!(Reply::read(events).await.text(), "data: 0\n\ndata: 1\n\n");
    messages.unbounded_send("late".into()).unwrap();
    drop(messages);
    let call = Reply::read(call).await;
    assert_eq!((call.text().as_str(), call.trailers["grpc-status"].to_str().unwrap()), ("late", "0"));
}

#[tokio::test]
async fn an_app_that_dies_in_mid_stream_never_looks_finished() {
    let app = App::start().await;
    let gateway = Standalone::serving([("plain", app.pool()), ("h2c", app.h2c_pool())]).await;
    let mut streams = Vec::new();
    for client in Client::BOTH {
        for service in ["plain", "h2c"] {
            streams.push(client.open_get(&gateway, service, ONE_EVENT).await);
        }
    }
    let (_messages, upload) = open_body();
    let call = request("POST", "h2c", "/echo").header("content-type", GRPC).body(upload).unwrap();
    let call = Client::Http2.open(&gateway, call).await;

    let exit = gateway.send(request("POST", "plain", "/exit").body(body("")).unwrap()).await;
    assert_eq!(exit.verdict(), (502, "UpstreamError"));
    for stream in streams {
        assert!(soon("the stream to end", stream.collect()).await.is_err());
    }
    assert_eq!(Reply::read(call).await.trailers["grpc-status"], "14");
}
