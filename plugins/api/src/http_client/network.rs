//! Requests that leave the gateway, and the guard that keeps them from its own machine.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::Response;
use http::header::AUTHORIZATION;
use parking_lot::{Mutex, RwLock};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, Request, Url};
use rustls::crypto::{CryptoProvider, ring};
use tokio::runtime::{self, Handle};

use super::request::{HttpError, HttpRequest};
use crate::head::signs_in_connection;
use crate::origin::is_local;

const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Network {
    /// Each client is built at its first request.
    clients: Mutex<HashMap<ClientKey, Client>>,
    pub(super) gateways: GatewayAddresses,
}

type GatewayAddresses = Arc<RwLock<Vec<IpAddr>>>;

/// The addresses that a client may connect to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Reach {
    Anywhere,
    NotLocal,
    NotLocalOrGateways,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ClientKey {
    /// A client's connections belong to the runtime that opened them, and each worker has its own runtime.
    runtime: runtime::Id,
    reach: Reach,
    reuses_connections: bool,
}

/// Resolves names, and leaves out the addresses that are out of reach.
#[derive(Clone)]
struct GuardedResolver {
    reach: Reach,
    gateways: GatewayAddresses,
}

impl Reach {
    pub(super) fn includes(self, address: IpAddr, gateways: &GatewayAddresses) -> bool {
        match self {
            Self::Anywhere => true,
            Self::NotLocal => !is_local(address),
            Self::NotLocalOrGateways => {
                !is_local(address) && !gateways.read().contains(&address.to_canonical())
            }
        }
    }
}

impl Network {
    pub(super) async fn send(
        &self,
        url: Url,
        request: HttpRequest,
        reach: Reach,
    ) -> Result<Response<Bytes>, HttpError> {
        // NTLM and Negotiate sign in the connection, so the server would take its next request for the same user's.
        let reuses_connections = !request.headers.get_all(AUTHORIZATION).iter().any(signs_in_connection);
        let key = ClientKey { runtime: Handle::current().id(), reach, reuses_connections };
        let client = self.client(key).map_err(failed)?;

        let mut outgoing = Request::new(request.method, url);
        *outgoing.headers_mut() = request.headers;
        if !request.body.is_empty() {
            *outgoing.body_mut() = Some(request.body.into());
        }
        let mut incoming = client.execute(outgoing).await.map_err(failed)?;

        let mut body = BytesMut::new();
        if let Some(limit) = request.max_response_bytes {
            while let Some(chunk) = incoming.chunk().await.map_err(failed)? {
                if body.len() + chunk.len() > limit {
                    return Err(HttpError::ResponseTooLarge);
                }
                body.extend_from_slice(&chunk);
            }
        }
        let mut response = Response::new(body.freeze());
        *response.status_mut() = incoming.status();
        *response.headers_mut() = std::mem::take(incoming.headers_mut());
        Ok(response)
    }

    fn client(&self, key: ClientKey) -> reqwest::Result<Client> {
        if let Some(client) = self.clients.lock().get(&key) {
            return Ok(client.clone());
        }
        // Building reads the system's certificates, which is too slow to do under the lock.
        let client = build_client(key, &self.gateways)?;
        Ok(self.clients.lock().entry(key).or_insert(client).clone())
    }
}

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let Self { reach, gateways } = self.clone();
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed: Vec<SocketAddr> =
                found.filter(|address| reach.includes(address.ip(), &gateways)).collect();
            if allowed.is_empty() {
                return Err(HttpError::LocalAddress.into());
            }
            Ok(Box::new(allowed.into_iter()) as Addrs)
        })
    }
}

fn build_client(key: ClientKey, gateways: &GatewayAddresses) -> reqwest::Result<Client> {
    // reqwest panics if the program has not chosen a provider.
    if CryptoProvider::get_default().is_none() {
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but is the provider that Pingora is built with"
        )]
        ring::default_provider().install_default().ok();
    }
    let builder = || {
        let mut builder = Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .pool_idle_timeout(IDLE_TIMEOUT);
        if !key.reuses_connections {
            builder = builder.pool_max_idle_per_host(0);
        }
        if key.reach != Reach::Anywhere {
            builder = builder.dns_resolver(GuardedResolver { reach: key.reach, gateways: gateways.clone() });
        }
        builder
    };
    // A system that has no certificate authorities can still use plain HTTP.
    builder().build().or_else(|_| builder().tls_certs_only([]).build())
}

fn failed(error: reqwest::Error) -> HttpError {
    HttpError::Failed(error.without_url().into())
}
