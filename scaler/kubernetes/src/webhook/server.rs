//! The webhook's HTTPS listener. Any pod can reach it, so connections, bodies and waits are all bounded.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use kube::core::DynamicObject;
use kube::core::admission::AdmissionReview;
use tidegate_api::Settings;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::review;
use crate::certificates::Bundle;
use crate::overviews::{self, Overviews};

const MOST_CONNECTIONS: usize = 256;
const MOST_REVIEWS_AT_ONCE: usize = 8;
/// A review carries the old and the new object, and the API server takes none over 3 MiB.
const LARGEST_BODY: usize = 7 << 20;
/// Applies to the TLS handshake, and to each request.
const STEP_TAKES: Duration = Duration::from_secs(5);
/// Longer than the API server keeps an idle connection, so that it never writes to one that we are closing.
const IDLE_FOR: Duration = Duration::from_secs(120);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

struct Reviewer {
    settings: watch::Receiver<Arc<Settings>>,
    overviews: Overviews,
    turns: Semaphore,
}

pub(super) async fn serve(
    listener: TcpListener,
    certificates: watch::Receiver<Arc<Bundle>>,
    settings: watch::Receiver<Arc<Settings>>,
    overviews: Overviews,
) {
    let reviewer = Arc::new(Reviewer { settings, overviews, turns: Semaphore::new(MOST_REVIEWS_AT_ONCE) });
    let connections = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(place) = connections.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let (tls, reviewer) =
            (TlsAcceptor::from(certificates.borrow().webhook_server.clone()), reviewer.clone());
        tokio::spawn(async move {
            if let Err(error) = reviewer.converse(stream, tls).await {
                tracing::debug!(%error, "a webhook connection failed");
            }
            drop(place);
        });
    }
}

impl Reviewer {
    async fn converse(&self, stream: TcpStream, tls: TlsAcceptor) -> std::io::Result<()> {
        stream.set_nodelay(true)?;
        let stream = timeout(STEP_TAKES, tls.accept(stream)).await??;
        let service = service_fn(|request| async { Ok::<_, Infallible>(self.respond(request).await) });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE_FOR);
        http.serve_connection(TokioIo::new(stream), service).await.map_err(std::io::Error::other)
    }

    async fn respond(&self, request: Request<Incoming>) -> Response<String> {
        let outcome =
            timeout(STEP_TAKES, self.review(request)).await.unwrap_or(Err(StatusCode::REQUEST_TIMEOUT));
        let mut response = Response::new(String::new());
        match outcome {
            Ok(verdict) => {
                response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
                *response.body_mut() = verdict;
            }
            Err(status) => *response.status_mut() = status,
        }
        response
    }

    async fn review(&self, request: Request<Incoming>) -> Result<String, StatusCode> {
        let decide = match (request.method(), request.uri().path()) {
            (&Method::POST, "/default") => review::default,
            (&Method::POST, "/validate") => review::validate,
            (&Method::GET, overviews::PATH) => return self.overviews.for_user(request.uri().query()).await,
            _ => return Err(StatusCode::NOT_FOUND),
        };
        let _turn = self.turns.acquire().await;
        let body = Limited::new(request.into_body(), LARGEST_BODY).collect().await;
        let body = body.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?.to_bytes();
        let settings = self.settings.borrow().clone();
        // A large object must not hold up the threads that wake apps.
        let verdict = tokio::task::spawn_blocking(move || {
            let asked =
                serde_json::from_slice::<AdmissionReview<DynamicObject>>(&body).ok()?.try_into().ok()?;
            serde_json::to_string(&decide(&asked, &settings).into_review()).ok()
        });
        verdict.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?.ok_or(StatusCode::BAD_REQUEST)
    }
}
