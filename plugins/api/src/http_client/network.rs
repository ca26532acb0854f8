//! Requests that leave the gateway, and the guard that keeps them from its own machine.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::Response;
use http::header::AUTHORIZATION;
use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, Request, Url};
use rustls::crypto::{CryptoProvider, ring};
use tokio::runtime::{self, Handle};

use super::request::{HttpError, HttpRequest};
use crate::head::signs_in_connection;
use crate::origin::is_local;

const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// Each client is built at its first request.
#[derive(Default)]
pub(super) struct Network(Mutex<HashMap<ClientKey, Client>>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ClientKey {
    /// A client's connections belong to the runtime that opened them, and each worker has its own runtime.
    runtime: runtime::Id,
    may_be_local: bool,
    reuses_connections: bool,
}

/// Resolves names, and leaves out loopback and link-local addresses.
struct RemoteOnlyResolver;

impl Network {
    pub(super) async fn send(
        &self,
        url: Url,
        request: HttpRequest,
        may_be_local: bool,
    ) -> Result<Response<Bytes>, HttpError> {
        // NTLM and Negotiate sign in the connection, so the server would take its next request for the same user's.
        let reuses_connections = !request.headers.get_all(AUTHORIZATION).iter().any(signs_in_connection);
        let key = ClientKey { runtime: Handle::current().id(), may_be_local, reuses_connections };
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
        if let Some(client) = self.0.lock().get(&key) {
            return Ok(client.clone());
        }
        // Building reads the system's certificates, which is too slow to do under the lock.
        let client = build_client(key)?;
        Ok(self.0.lock().entry(key).or_insert(client).clone())
    }
}

impl Resolve for RemoteOnlyResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let remote: Vec<SocketAddr> = found.filter(|address| !is_local(address.ip())).collect();
            Ok(Box::new(remote.into_iter()) as Addrs)
        })
    }
}

fn build_client(key: ClientKey) -> reqwest::Result<Client> {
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
        if !key.may_be_local {
            builder = builder.dns_resolver(RemoteOnlyResolver);
        }
        builder
    };
    // A system that has no certificate authorities can still use plain HTTP.
    builder().build().or_else(|_| builder().tls_certs_only([]).build())
}

fn failed(error: reqwest::Error) -> HttpError {
    HttpError::Failed(error.without_url().into())
}
