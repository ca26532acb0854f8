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

const MAX_CONNECTIONS: usize = 256;
const MAX_CONCURRENT_REVIEWS: usize = 8;
/// A review carries the old and the new object, and the API server takes none over 3 MiB.
const MAX_BODY_BYTES: usize = 7 << 20;
/// Applies to the TLS handshake, and to each request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the API server keeps an idle connection, so that it never writes to one that we are closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

struct WebhookServer {
    settings: watch::Receiver<Arc<Settings>>,
    overviews: Overviews,
    reviews: Semaphore,
}

pub(super) async fn serve(
    listener: TcpListener,
    certificates: watch::Receiver<Arc<Bundle>>,
    settings: watch::Receiver<Arc<Settings>>,
    overviews: Overviews,
) {
    let server =
        Arc::new(WebhookServer { settings, overviews, reviews: Semaphore::new(MAX_CONCURRENT_REVIEWS) });
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = connections.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        let (tls, server) = (TlsAcceptor::from(certificates.borrow().webhook_server.clone()), server.clone());
        tokio::spawn(async move {
            if let Err(error) = server.serve_connection(stream, tls).await {
                tracing::debug!(%error, "a webhook connection failed");
            }
            drop(permit);
        });
    }
}

impl WebhookServer {
    async fn serve_connection(&self, stream: TcpStream, tls: TlsAcceptor) -> std::io::Result<()> {
        stream.set_nodelay(true)?;
        let stream = timeout(REQUEST_TIMEOUT, tls.accept(stream)).await??;
        let service = service_fn(|request| async { Ok::<_, Infallible>(self.respond(request).await) });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
        http.serve_connection(TokioIo::new(stream), service).await.map_err(std::io::Error::other)
    }

    async fn respond(&self, request: Request<Incoming>) -> Response<String> {
        let outcome =
            timeout(REQUEST_TIMEOUT, self.review(request)).await.unwrap_or(Err(StatusCode::REQUEST_TIMEOUT));
        let mut response = Response::new(String::new());
        match outcome {
            Ok(json) => {
                response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
                *response.body_mut() = json;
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
            (&Method::GET, overviews::ROUTES_PATH) => {
                return self.overviews.routes_for_user(request.uri().query()).await;
            }
            _ => return Err(StatusCode::NOT_FOUND),
        };
        let _permit = self.reviews.acquire().await;
        let body = Limited::new(request.into_body(), MAX_BODY_BYTES).collect().await;
        let body = body.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?.to_bytes();
        let settings = self.settings.borrow().clone();
        // A large object must not hold up the threads that wake apps.
        let json = tokio::task::spawn_blocking(move || {
            let admission_request =
                serde_json::from_slice::<AdmissionReview<DynamicObject>>(&body).ok()?.try_into().ok()?;
            serde_json::to_string(&decide(&admission_request, &settings).into_review()).ok()
        });
        json.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?.ok_or(StatusCode::BAD_REQUEST)
    }
}
