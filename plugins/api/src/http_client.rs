//! The HTTP client of plugins. A request for an app that the gateway serves goes straight to that app's back end,
//! which wakes it. Any other goes out over the network.

mod network;
mod request;
#[cfg(test)]
mod tests;

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http::header::HOST;
use reqwest::Url;
use tidegate_proto::RouteId;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::network::{Network, Reach};
pub use self::request::{HttpError, HttpRequest};
use crate::RequestHeader;
use crate::backend::{Backend, InternalRoutes, Subrequest};
use crate::refusal::Refusal;
use crate::weak_cache::WeakCache;

/// Applies to the wait for each limit, and then to the request. It is long enough for an app that must wake first.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Sends a plugin's HTTP requests. It follows no redirects and uses no proxy. Clones are cheap.
#[derive(Clone)]
#[non_exhaustive]
pub struct HttpClient {
    transport: Arc<Transport>,
    route_limit: Arc<Semaphore>,
    reach: Reach,
}

/// What all the clients of one gateway share.
pub(crate) struct Transport {
    routes: Arc<dyn InternalRoutes>,
    network: Network,
    total_limit: Semaphore,
    route_limits: WeakCache<RouteId, Semaphore>,
    max_requests_per_route: usize,
}

impl Transport {
    pub(crate) fn new(max_requests: usize, routes: Arc<dyn InternalRoutes>) -> Self {
        let max_requests = max_requests.clamp(1, Semaphore::MAX_PERMITS);
        Self {
            routes,
            network: Network::default(),
            total_limit: Semaphore::new(max_requests),
            route_limits: WeakCache::default(),
            // One route gets half, so that its slow server leaves room for other routes' requests.
            max_requests_per_route: (max_requests / 2).max(1),
        }
    }

    pub(crate) fn set_gateway_addresses(&self, addresses: Vec<IpAddr>) {
        *self.network.gateways.write() = addresses;
    }
}

impl HttpClient {
    pub(crate) fn new(transport: Arc<Transport>, route: &RouteId, may_be_local: bool) -> Self {
        let new_limit = || Semaphore::new(transport.max_requests_per_route);
        Self {
            route_limit: transport.route_limits.get_or_build(route.clone(), new_limit),
            transport,
            reach: if may_be_local { Reach::Anywhere } else { Reach::NotLocal },
        }
    }

    pub(crate) fn avoiding_gateways(self) -> Self {
        if self.reach == Reach::Anywhere { self } else { Self { reach: Reach::NotLocalOrGateways, ..self } }
    }

    /// Sends a request, once fewer than the limit are in flight. Dropping the future cancels it.
    pub async fn send(&self, request: HttpRequest) -> Result<Response<Bytes>, HttpError> {
        let url = Url::parse(&request.url).map_err(|_| HttpError::InvalidUrl)?;
        let host = url.host_str().ok_or(HttpError::InvalidUrl)?;
        // An address in the URL is never resolved, so the resolver's guard would not see it.
        if let Ok(address) = host.trim_matches(['[', ']']).parse()
            && !self.reach.includes(address, &self.transport.network.gateways)
        {
            return Err(HttpError::LocalAddress);
        }
        let _route_permit =
            timeout(TIMEOUT, self.route_limit.acquire()).await.map_err(|_| HttpError::Timeout)?;
        let _total_permit =
            timeout(TIMEOUT, self.transport.total_limit.acquire()).await.map_err(|_| HttpError::Timeout)?;

        let internal =
            internal_head(&url, &request).and_then(|head| Some((self.transport.routes.find(&head)?, head)));
        let response = async {
            match internal {
                Some((backend, head)) => send_to_backend(backend, head, request).await,
                None => self.transport.network.send(url, request, self.reach).await,
            }
        };
        timeout(TIMEOUT, response).await.map_err(|_| HttpError::Timeout)?
    }
}

impl fmt::Debug for HttpClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpClient").field("reach", &self.reach).finish_non_exhaustive()
    }
}

/// The head that one of the gateway's own apps would get. Those are served over plain HTTP only.
fn internal_head(url: &Url, request: &HttpRequest) -> Option<RequestHeader> {
    if url.scheme() != "http" {
        return None;
    }
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    let target = format!("{}{query}", url.path());
    let mut head = RequestHeader::build(request.method.clone(), target.as_bytes(), None).ok()?;
    for (name, value) in &request.headers {
        head.append_header(name, value).ok()?;
    }
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    head.insert_header(HOST, format!("{}{port}", url.host_str()?)).ok()?;
    Some(head)
}

async fn send_to_backend(
    backend: Arc<dyn Backend>,
    mut head: RequestHeader,
    request: HttpRequest,
) -> Result<Response<Bytes>, HttpError> {
    // The URL's host has chosen the back end, as it would choose an address.
    if let Some(host) = request.headers.get(HOST) {
        head.insert_header(HOST, host).map_err(|_| HttpError::InvalidUrl)?;
    }
    let mut subrequest = Subrequest::new(head, request.body, request.origin);
    subrequest.max_response_bytes = request.max_response_bytes;
    // The back end's plugins may send a request in turn, even back to the same route. Awaited in place, such a
    // loop would overflow the stack. In tasks of their own, its requests merely use up the route's limit.
    let mut task = JoinSet::new();
    task.spawn(backend.send(subrequest));
    match task.join_next().await {
        Some(Ok(response)) => response.map_err(HttpError::Refused),
        _ => Err(HttpError::Refused(Refusal::UPSTREAM_ERROR)),
    }
}
