//! The windows that the gateway gives to HTTP/2 uploads.

use bytes::Bytes;
use h2::SendStream;
use h2::client::ResponseFuture;
use http::Request;

use super::kit::{App, H2Client, Standalone, pool, read_all};
use crate::harness::{eventually, host, soon};

/// What a held request may keep in the gateway's memory.
const HELD_WINDOW: usize = 64 << 10;
/// Enough for 100 Mbit/s on a link with a round trip of 40 ms.
const GROWN_WINDOW: usize = 500_000;

struct Upload {
    stream: SendStream<Bytes>,
    response: ResponseFuture,
    sent: usize,
}

impl Upload {
    async fn open(client: &H2Client, service: &str) -> Self {
        let (response, stream) =
            client.open(Request::post(format!("http://{}/", host(service))).body(()).unwrap()).await;
        Self { stream, response, sent: 0 }
    }

    /// How much may be sent now, by the stream's window and the connection's. The probe is bounded, since what it
    /// reserves is taken from the connection's other streams.
    fn window(&mut self) -> usize {
        self.stream.reserve_capacity(GROWN_WINDOW);
        let window = self.stream.capacity();
        self.stream.reserve_capacity(0);
        window
    }

    /// Sends as much as the window allows, and returns how much that was.
    fn fill_window(&mut self) -> usize {
        let window = self.window();
        if window > 0 {
            self.stream.send_data(vec![0; window].into(), false).unwrap();
            self.sent += window;
        }
        window
    }

    async fn send_until_the_window_has_grown(&mut self) {
        eventually("the window to grow", async || {
            assert!(self.sent < 8 << 20, "the window is still small after {} bytes", self.sent);
            let window = self.fill_window();
            (window >= GROWN_WINDOW).then_some(())
        })
        .await;
    }

    /// Ends the body, and checks that the app has had all of it.
    async fn finish(mut self) {
        self.stream.send_data(Bytes::new(), true).unwrap();
        let mut response = soon("a response", self.response).await.unwrap();
        let answer: serde_json::Value = read_all(response.body_mut()).await.unwrap().parse().unwrap();
        assert_eq!(answer["body_bytes"], self.sent);
    }
}

#[tokio::test]
async fn the_window_grows_while_no_request_of_the_connection_is_held() {
    let app = App::start().await;
    let gateway =
        Standalone::serving([("plain", app.pool()), ("h2c", app.h2c_pool()), ("asleep", pool(&[]))]).await;
    let _held_elsewhere = Upload::open(&H2Client::connect(&gateway).await, "asleep").await;
    gateway.wait_held(1).await;
    for service in ["plain", "h2c"] {
        let mut upload = Upload::open(&H2Client::connect(&gateway).await, service).await;
        upload.send_until_the_window_has_grown().await;
        upload.finish().await;
    }
}

#[tokio::test]
async fn a_held_upload_stays_small_beside_a_running_one_and_grows_once_it_is_forwarded() {
    let app = App::start().await;
    let mut gateway = Standalone::serving([("awake", app.pool()), ("asleep", pool(&[]))]).await;
    let client = H2Client::connect(&gateway).await;
    let mut held = Upload::open(&client, "asleep").await;
    gateway.wait_held(1).await;

    let mut running = Upload::open(&client, "awake").await;
    eventually("the running upload", async || {
        held.fill_window();
        running.fill_window();
        (running.sent > 2 << 20).then_some(())
    })
    .await;
    running.finish().await;
    held.fill_window();
    assert!((1..=HELD_WINDOW).contains(&held.sent), "the gateway took {} bytes of a held request", held.sent);

    gateway.set("asleep", app.pool()).await;
    held.send_until_the_window_has_grown().await;
    held.finish().await;
}

#[tokio::test]
async fn requests_held_under_a_grown_window_neither_shrink_it_nor_block_a_running_upload() {
    const HELD: u32 = 60;
    let app = App::start().await;
    let gateway = Standalone::serving([("awake", app.pool()), ("asleep", pool(&[]))]).await;
    let client = H2Client::connect(&gateway).await;
    let mut running = Upload::open(&client, "awake").await;
    running.send_until_the_window_has_grown().await;

    let mut held = Vec::new();
    for _ in 0..HELD {
        held.push(Upload::open(&client, "asleep").await);
    }
    gateway.wait_held(HELD).await;
    for upload in &mut held {
        upload.send_until_the_window_has_grown().await;
    }
    running.send_until_the_window_has_grown().await;
    running.finish().await;
}

#[tokio::test]
async fn only_so_many_held_requests_of_a_gateway_may_fill_a_grown_window() {
    const ROOM: u32 = 128;
    let app = App::start().await;
    let mut gateway = Standalone::serving([("awake", app.pool()), ("asleep", pool(&[]))]).await;
    let (mut clients, mut held) = (Vec::new(), Vec::new());
    for _ in 0..2 {
        let client = H2Client::connect(&gateway).await;
        let mut running = Upload::open(&client, "awake").await;
        running.send_until_the_window_has_grown().await;
        running.finish().await;
        // One more than half of the room, and one that stays small.
        for bytes in [HELD_WINDOW + 1; ROOM as usize / 2 + 1].into_iter().chain([HELD_WINDOW]) {
            let mut upload = Upload::open(&client, "asleep").await;
            upload.stream.send_data(vec![0; bytes].into(), true).unwrap();
            held.push((bytes, upload.response));
        }
        clients.push(client);
    }
    gateway.wait_metric("tidegate_refusals_total", 2).await;
    gateway.wait_held(ROOM + 2).await;

    gateway.set("asleep", app.pool()).await;
    let mut refused = Vec::new();
    for (bytes, response) in held {
        let response = soon("a response", response).await.unwrap();
        if response.status() != 200 {
            refused.push((bytes, response.headers()["tidegate-reason"].to_str().unwrap().to_owned()));
        }
    }
    assert_eq!(refused, vec![(HELD_WINDOW + 1, "QueueFull".to_owned()); 2]);
}
