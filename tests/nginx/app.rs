//! The app behind a proxy. It answers each request as its script says, and records what it received.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::case::{AppKind, Cancel, Exchange};
use crate::fragment::{Fragmented, Io};
use crate::harness::Certificate;
use crate::http1::{ReadError, read_body, read_head};
use crate::outcome::{EXCHANGE_TIMEOUT, Fields, Message, Received};

#[derive(Default)]
pub struct App {
    scripts: Mutex<HashMap<String, Arc<Script>>>,
    /// Requests that belong to no script.
    strays: Mutex<Vec<String>>,
}

pub struct Script {
    pub exchange: Exchange,
    /// The seed by which the response is cut into pieces, if it is.
    fragment_seed: Option<u64>,
    progress: watch::Sender<Progress>,
}

#[derive(Default)]
struct Progress {
    begun: u32,
    ended: u32,
    received: Received,
}

/// Counts a request as ended when it is dropped.
struct Running(Arc<Script>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.progress.send_modify(|progress| progress.ended += 1);
    }
}

impl Script {
    pub async fn wait_for_head(&self) {
        self.progress.subscribe().wait_for(|progress| progress.begun > 0).await.unwrap();
    }

    pub async fn wait_for_request(&self) {
        self.progress.subscribe().wait_for(|progress| progress.received != Received::Nothing).await.unwrap();
    }

    /// Waits until the app has done with the request.
    pub async fn received(&self) -> Received {
        let mut progress = self.progress.subscribe();
        match timeout(EXCHANGE_TIMEOUT, progress.wait_for(|progress| progress.begun == progress.ended)).await
        {
            Ok(progress) => progress.unwrap().received.clone(),
            Err(_) => Received::TimedOut,
        }
    }

    fn record(&self, received: Received) {
        self.progress.send_modify(|progress| {
            let is_repeated_post = self.exchange.method == "POST" && progress.received != Received::Nothing;
            progress.received =
                if is_repeated_post { Received::Invalid("the POST twice".into()) } else { received };
        });
    }
}

impl App {
    /// Returns the app and the port of each of [`AppKind::ALL`].
    pub async fn start(certificate: &Certificate) -> (Arc<Self>, Vec<u16>) {
        let (app, mut ports) = (Arc::new(Self::default()), Vec::new());
        for kind in AppKind::ALL {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            ports.push(listener.local_addr().unwrap().port());
            let (app, acceptor) = (app.clone(), certificate.acceptor());
            tokio::spawn(async move {
                for number in 0.. {
                    let (stream, _) = listener.accept().await.unwrap();
                    stream.set_nodelay(true).unwrap();
                    let (app, acceptor) = (app.clone(), acceptor.clone());
                    tokio::spawn(async move {
                        match kind {
                            AppKind::Http1 => app.serve_http1(stream).await,
                            AppKind::Http1OverTls => {
                                app.serve_http1(acceptor.accept(stream).await.ok()?).await
                            }
                            AppKind::H2c if number % 2 == 0 => app.serve_http2(stream).await,
                            AppKind::H2c => app.serve_http2(Fragmented::new(stream, number)).await,
                        }
                    });
                }
            });
        }
        (app, ports)
    }

    pub fn add_script(&self, exchange: &Exchange, fragment_seed: Option<u64>) -> Arc<Script> {
        let script = Arc::new(Script {
            exchange: exchange.clone(),
            fragment_seed,
            progress: watch::Sender::default(),
        });
        self.scripts.lock().insert(exchange.id.clone(), script.clone());
        script
    }

    pub fn remove_script(&self, id: &str) {
        self.scripts.lock().remove(id);
    }

    pub fn strays(&self) -> Vec<String> {
        self.strays.lock().clone()
    }

    fn begin(&self, request: &Message) -> Option<Running> {
        let id = request.headers.values("x-request-id").concat();
        let Some(script) = self.scripts.lock().get(&id).cloned() else {
            // The head of a refused request may arrive after its case has ended.
            let is_late = id
                .split_once('-')
                .is_some_and(|(seed, index)| seed.parse::<u64>().is_ok() && index.len() == 1);
            if !is_late {
                self.strays.lock().push(format!("{} {}", request.start, request.headers));
            }
            return None;
        };
        script.progress.send_modify(|progress| progress.begun += 1);
        Some(Running(script))
    }

    /// Returns when the connection is to be closed.
    async fn serve_http1(&self, stream: impl Io) -> Option<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let mut request = match read_head(&mut stream).await {
                Ok(request) => request,
                Err(ReadError::Ended) => return None,
                Err(ReadError::Invalid(fault)) => {
                    self.strays.lock().push(fault);
                    return None;
                }
            };
            let running = self.begin(&request)?;
            let Script { exchange, fragment_seed, .. } = &*running.0;
            if let Err(error) = read_body(&mut stream, &mut request).await {
                running.0.record(error.into());
                return None;
            }
            request.remove_framing(true);
            running.0.record(Received::Message(request));

            if exchange.cancel != Some(Cancel::BeforeResponse) {
                let response = [&exchange.response_head(), exchange.download()].concat();
                let mut writer: Box<dyn AsyncWrite + Send + Unpin> = match fragment_seed {
                    Some(seed) => Box::new(Fragmented::new(&mut stream, *seed)),
                    None => Box::new(&mut stream),
                };
                writer.write_all(&response).await.ok()?;
                writer.flush().await.ok()?;
            }
            if exchange.cancel.is_some() {
                // The request ends only when the proxy closes the connection.
                stream.fill_buf().await.ok();
                return None;
            }
            if exchange.response.is_truncated || exchange.response.has("Connection: close") {
                return stream.shutdown().await.ok();
            }
        }
    }

    async fn serve_http2(self: Arc<Self>, stream: impl Io) -> Option<()> {
        let mut connection = h2::server::handshake(stream).await.ok()?;
        loop {
            let (request, responder) = connection.accept().await?.ok()?;
            tokio::spawn(self.clone().answer_http2(request, responder));
        }
    }

    async fn answer_http2(
        self: Arc<Self>,
        request: http::Request<RecvStream>,
        mut responder: SendResponse<Bytes>,
    ) -> Option<()> {
        let (head, mut body) = request.into_parts();
        let mut headers = Fields::from(&head.headers);
        // A proxy may name the host in either place, or in both.
        if let Some(authority) =
            head.uri.authority().filter(|authority| headers.values("host") != [authority.as_str()])
        {
            headers.add(b"host", authority.as_str().as_bytes());
        }
        let start = format!("{} {}", head.method, head.uri.path_and_query()?);
        let mut request = Message { start, headers, ..Message::default() };
        let running = self.begin(&request)?;
        let exchange = &running.0.exchange;
        request.read_http2_body(&mut body).await.ok()?;
        request.remove_framing(true);
        running.0.record(Received::Message(request));

        if exchange.cancel == Some(Cancel::BeforeResponse) {
            poll_fn(|context| responder.poll_reset(context)).await.ok();
            return None;
        }
        let (response, trailers) = (exchange.http2_response().unwrap(), &exchange.response.trailers);
        let ends_with_head = exchange.download().is_empty() && trailers.is_empty();
        let mut stream = responder.send_response(response, ends_with_head).ok()?;
        if ends_with_head {
            return None;
        }
        let is_whole = exchange.cancel.is_none() && !exchange.response.is_truncated;
        stream
            .send_data(Bytes::copy_from_slice(exchange.download()), is_whole && trailers.is_empty())
            .ok()?;
        if exchange.cancel.is_some() {
            poll_fn(|context| stream.poll_reset(context)).await.ok();
        } else if exchange.response.is_truncated {
            // A reset discards the frames that are still queued, and the proxy should have the head first.
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            stream.send_reset(Reason::INTERNAL_ERROR);
        } else if !trailers.is_empty() {
            stream.send_trailers(trailers.clone()).ok()?;
        }
        None
    }
}
