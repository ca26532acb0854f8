//! One client connection, from telling its protocol to its last request.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use pingora_core::apps::{HttpServerApp, HttpServerOptions, ReusedHttpStream, ServerApp};
use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::http::v2::server::{H2Options, default_h2_options};
use pingora_core::server::ShutdownWatch;
use pingora_proxy::HttpProxy;
use tokio::net::TcpStream;

use super::client::Client;
use super::tally::Token;
use super::watchdog;
use crate::proxy::Proxy;

const H2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const H2_STREAMS: u32 = 100;
/// As much of its body as a held HTTP/2 request can have in memory.
const H2_STREAM_WINDOW: u32 = 64 << 10;

/// Serves the connections of one listener on one worker.
pub(super) struct Service {
    proxy: Arc<HttpProxy<Proxy>>,
    h2: HttpServerOptions,
    goodbye: ShutdownWatch,
}

impl Service {
    pub(super) fn new(proxy: Proxy, goodbye: ShutdownWatch) -> Self {
        let mut h2 = HttpServerOptions::default();
        h2.h2c = true;
        h2.h2_idle_timeout = Some(watchdog::IDLE_CONNECTION);
        Self { proxy: Arc::new(proxy.into_pingora()), h2, goodbye }
    }

    pub(super) async fn serve(
        self: Arc<Self>,
        stream: std::net::TcpStream,
        peer: SocketAddr,
        unsettled: Token,
    ) {
        let Ok(stream) = TcpStream::from_std(stream) else { return };
        stream.set_nodelay(true).ok();
        let Some(Some(is_h2)) = watchdog::supervise(speaks_h2(&stream)).await else { return };
        let client = Box::new(Client::new(stream, peer));
        if is_h2 {
            self.process_new(client, &self.goodbye).await;
        } else {
            watchdog::supervise(self.serve_h1(client, unsettled)).await;
        }
    }

    async fn serve_h1(&self, client: Box<Client>, unsettled: Token) -> Option<()> {
        let (mut next, mut unsettled) = (ReusedHttpStream::new(client, None), Some(unsettled));
        loop {
            let serving = {
                let (stream, settings) = next.consume();
                let mut session = ServerSession::new_http1(stream);
                if let Some(settings) = settings {
                    settings.apply_to_session(&mut session);
                }
                // Pingora's timeouts apply to each read. The watchdog has deadlines instead.
                session.set_keepalive(Some(0));
                session.set_read_timeout(None);
                session.set_pipelining_enabled(true);
                watchdog::await_request();
                self.proxy.process_new_http(session, &self.goodbye)
            };
            next = serving.await?;
            unsettled.take();
        }
    }
}

/// Pingora runs an HTTP/2 connection, and calls this for each stream.
#[async_trait]
impl HttpServerApp for Service {
    async fn process_new_http(
        self: &Arc<Self>,
        session: ServerSession,
        goodbye: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        watchdog::supervise(self.proxy.process_new_http(session, goodbye)).await.flatten()
    }

    fn h2_options(&self) -> Option<H2Options> {
        let mut options = default_h2_options();
        options.max_concurrent_streams(H2_STREAMS).initial_window_size(H2_STREAM_WINDOW);
        // With room for every stream's window, held uploads cannot block the others.
        options.initial_connection_window_size(2 * H2_STREAMS * H2_STREAM_WINDOW);
        Some(options)
    }

    fn server_options(&self) -> Option<&HttpServerOptions> {
        Some(&self.h2)
    }
}

/// Decides at the first byte that differs from the preface; Pingora would wait for all 24.
async fn speaks_h2(stream: &TcpStream) -> Option<bool> {
    watchdog::await_request();
    let mut start = [0; H2_PREFACE.len()];
    loop {
        let length = stream.peek(&mut start).await.ok().filter(|&length| length > 0)?;
        watchdog::saw_request_bytes();
        if !H2_PREFACE.starts_with(&start[..length]) || length == start.len() {
            return Some(start == H2_PREFACE);
        }
        // The socket stays readable while peeked bytes are in it, so there is no event to wait for.
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
