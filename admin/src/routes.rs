//! Routes a request on the admin port by its path, and serves the probes and the metrics.

use std::net::IpAddr;
use std::pin::Pin;

use http::{Method, Request, Response, StatusCode};
use prometheus::proto::MetricFamily;
use prometheus::{TEXT_FORMAT, TextEncoder};
use tokio::task::AbortHandle;

use crate::control::{self, ControlHandler};
use crate::dashboard::{self, OverviewSource, RouteSource};
use crate::response::{JSON, TEXT, reply};

type MetricsSource = Box<dyn Fn() -> Pin<Box<dyn Future<Output = Vec<MetricFamily>> + Send>> + Send + Sync>;
type ReportSource = Box<dyn Fn() -> String + Send + Sync>;

/// The optional parts of an admin port, which the `with_*` methods of `Admin` set.
#[derive(Default)]
pub(crate) struct Handlers {
    pub control: Option<ControlHandler>,
    pub overview: Option<OverviewSource>,
    pub routes: Option<RouteSource>,
    pub metrics: Option<MetricsSource>,
    pub report: Option<(&'static str, ReportSource)>,
    pub critical_task: Option<AbortHandle>,
}

pub(crate) async fn handle(
    request: Request<()>,
    peer: IpAddr,
    ready: &(dyn Fn() -> bool + Sync),
    Handlers { control, overview, routes, metrics, report, critical_task }: &Handlers,
) -> Response<String> {
    if let Some(handler) = control
        && let Some(response) = control::handle(&request, peer, handler).await
    {
        return response;
    }
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return reply(StatusCode::METHOD_NOT_ALLOWED, TEXT, "only GET is served\n");
    }
    if let Some(overview) = overview
        && let Some(response) = dashboard::handle(&request, peer, overview, routes.as_ref()).await
    {
        return response;
    }
    if let Some((_, report)) = report.as_ref().filter(|(path, _)| *path == request.uri().path()) {
        return reply(StatusCode::OK, JSON, report());
    }
    match request.uri().path() {
        "/healthz" if critical_task.as_ref().is_some_and(AbortHandle::is_finished) => {
            reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, "a critical task has died; see the log\n")
        }
        "/healthz" => reply(StatusCode::OK, TEXT, "ok\n"),
        "/readyz" if ready() => reply(StatusCode::OK, TEXT, "ok\n"),
        "/readyz" => reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, "not ready\n"),
        "/metrics" => match TextEncoder::new().encode_to_string(&gather(metrics.as_ref()).await) {
            Ok(metrics) => reply(StatusCode::OK, TEXT_FORMAT, metrics),
            Err(error) => reply(StatusCode::INTERNAL_SERVER_ERROR, TEXT, format!("{error}\n")),
        },
        _ => reply(StatusCode::NOT_FOUND, TEXT, "this port serves /metrics, /healthz and /readyz\n"),
    }
}

async fn gather(source: Option<&MetricsSource>) -> Vec<MetricFamily> {
    let mut families = prometheus::gather();
    if let Some(source) = source {
        families.extend(source().await);
    }
    families
}
