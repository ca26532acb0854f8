//! Asking another server whether a request may pass.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http::header::{
    AUTHORIZATION, CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, FORWARDED, HOST, SET_COOKIE, TE, TRAILER,
    TRANSFER_ENCODING, UPGRADE, WWW_AUTHENTICATE,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, Request, Url};
use tidegate_plugin::{
    Check, Context, Headers, Origin, Plugin, Refusal, RequestHeader, ReservedHeaders, is_local, variables,
};
use tidegate_proto::ForwardAuth;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::limits::FORBIDDEN;
use crate::signs_in_connection;

/// Long enough for a server that has to wake first.
const VERDICT_TAKES: Duration = Duration::from_secs(60);
const FAILED: Refusal = Refusal::new(
    StatusCode::INTERNAL_SERVER_ERROR,
    "AuthFailed",
    "The server that checks access gave no verdict.",
);
const UNAUTHORIZED: Refusal =
    Refusal::new(StatusCode::UNAUTHORIZED, "Unauthorized", "Sign in to use this app.");
/// They tell of the client's connection or of its body, neither of which is passed on.
const WITHHELD: [HeaderName; 10] = [
    CONNECTION,
    CONTENT_LENGTH,
    EXPECT,
    FORWARDED,
    FORWARDED_PORT,
    HOST,
    TE,
    TRAILER,
    TRANSFER_ENCODING,
    UPGRADE,
];
const FORWARDED_PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
const TOLD: [(&str, &str); 11] = [
    ("x-original-uri", "$request_uri"),
    ("x-scheme", "$scheme"),
    ("x-original-url", "$scheme://$http_host$request_uri"),
    ("x-original-method", "$request_method"),
    ("x-auth-request-redirect", "$request_uri"),
    ("x-real-ip", "$remote_addr"),
    ("x-forwarded-for", "$remote_addr"),
    ("x-forwarded-host", "$http_host"),
    ("x-forwarded-proto", "$scheme"),
    ("x-forwarded-method", "$request_method"),
    ("x-forwarded-uri", "$request_uri"),
];

thread_local! {
    /// A client's connections belong to the runtime that opened them, so each worker has its own.
    static CLIENTS: RefCell<HashMap<ClientKind, Option<Client>>> = RefCell::default();
}

/// Admits the requests that the server answers with 2xx.
#[derive(Debug)]
pub struct Doorman {
    terms: ForwardAuth,
    method: Method,
    vouched: Vec<HeaderName>,
    /// What the app must not get from the client.
    kept_from_app: ReservedHeaders,
    /// What the server must not get from the client.
    kept_from_server: ReservedHeaders,
    limits: Vec<Arc<Semaphore>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ClientKind {
    may_be_local: bool,
    reuses_connections: bool,
}

/// Resolves names to other machines alone.
struct Elsewhere;

impl Doorman {
    /// `None` if the method or a header's name is not valid.
    pub fn new(terms: &ForwardAuth) -> Option<Self> {
        let vouched: Vec<HeaderName> =
            terms.response_headers.iter().map(|name| name.parse().ok()).collect::<Option<_>>()?;
        let told = TOLD.map(|(name, _)| HeaderName::from_static(name));
        Some(Self {
            method: terms.method.parse().ok()?,
            kept_from_app: vouched.iter().cloned().collect(),
            kept_from_server: vouched.iter().cloned().chain(WITHHELD).chain(told).collect(),
            vouched,
            terms: terms.clone(),
            limits: Vec::new(),
        })
    }

    /// Has each question wait for a permit of `limit`, since it takes a connection. Limits are taken in order.
    pub fn limited_by(mut self, limit: Arc<Semaphore>) -> Self {
        self.limits.push(limit);
        self
    }

    fn question(&self, request: &RequestHeader, origin: &Origin) -> Option<Request> {
        let url = Url::parse(&variables::expand(&self.terms.url, request, origin)).ok()?;
        let literal = url.host_str()?.trim_matches(['[', ']']).parse::<IpAddr>();
        if !self.terms.may_be_local && literal.is_ok_and(is_local) {
            return None;
        }
        let mut question = Request::new(self.method.clone(), url);
        let headers = question.headers_mut();
        for (name, value) in request.headers.iter().filter(|(name, _)| !self.kept_from_server.contains(name))
        {
            headers.append(name, value.clone());
        }
        let cookies: Vec<_> = request.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if cookies.len() > 1 {
            headers.insert(COOKIE, HeaderValue::from_bytes(&cookies.join(&b"; "[..])).ok()?);
        }
        for (name, text) in TOLD {
            headers.insert(name, variables::expand(text, request, origin).parse().ok()?);
        }
        Some(question)
    }

    /// The page is told where to return to, unless its URL says so already.
    fn sign_in(&self, request: &RequestHeader, origin: &Origin) -> Option<String> {
        let page = self.terms.sign_in.as_ref()?;
        let mut location = variables::expand(page, request, origin);
        if !page.contains("?rd=") && !page.contains("&rd=") {
            let back = variables::expand("$scheme://$http_host$request_uri", request, origin);
            location.extend([if page.contains('?') { "&rd=" } else { "?rd=" }, &variables::escape(&back)]);
        }
        Some(location)
    }
}

impl Plugin for Doorman {
    fn check(&self, request: &RequestHeader, context: &Context) -> Option<Check> {
        // The server would admit whoever came next on a connection that this client has signed in.
        let reuses_connections = !request.headers.get_all(AUTHORIZATION).iter().any(signs_in_connection);
        let kind = ClientKind { may_be_local: self.terms.may_be_local, reuses_connections };
        let asked = client(kind).zip(self.question(request, &context.origin));
        let (sign_in, vouched) = (self.sign_in(request, &context.origin), self.vouched.clone());
        let limits = self.limits.clone();
        Some(Box::pin(async move {
            let (client, question) = asked.ok_or(FAILED)?;
            let mut permits = Vec::new();
            for limit in &limits {
                permits.push(timeout(VERDICT_TAKES, limit.acquire()).await.map_err(|_| FAILED)?);
            }
            let answer = client.execute(question).await.map_err(|error| {
                tracing::debug!(error = ?error.without_url(), "no verdict from an auth-url");
                FAILED
            })?;
            let refusal = match (answer.status(), sign_in) {
                (status, _) if status.is_success() => return Ok(picked(answer.headers(), &vouched)),
                (StatusCode::UNAUTHORIZED, Some(page)) => Refusal::redirect(StatusCode::FOUND, &page),
                (StatusCode::UNAUTHORIZED, None) => UNAUTHORIZED,
                (StatusCode::FORBIDDEN, _) => FORBIDDEN,
                _ => return Err(FAILED),
            };
            let passed_on = picked(answer.headers(), &[WWW_AUTHENTICATE, SET_COOKIE]);
            Err(passed_on.into_iter().fold(refusal, |refusal, (name, value)| refusal.with(name, value)))
        }))
    }

    /// A header that the server left out must not come from the client either.
    fn on_forward(&self, request: &mut RequestHeader, _context: &Context) {
        self.kept_from_app.remove_from(request);
    }
}

impl Resolve for Elsewhere {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let remote: Vec<SocketAddr> = found.filter(|address| !is_local(address.ip())).collect();
            Ok(Box::new(remote.into_iter()) as Addrs)
        })
    }
}

fn picked(headers: &HeaderMap, names: &[HeaderName]) -> Headers {
    names
        .iter()
        .flat_map(|name| headers.get_all(name).iter().map(|value| (name.clone(), value.clone())))
        .collect()
}

fn client(kind: ClientKind) -> Option<Client> {
    let builder = || {
        let builder = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let builder = builder.timeout(VERDICT_TAKES).pool_idle_timeout(Duration::from_secs(1));
        let builder = if kind.reuses_connections { builder } else { builder.pool_max_idle_per_host(0) };
        if kind.may_be_local { builder } else { builder.dns_resolver(Elsewhere) }
    };
    // A system without authorities can still ask over plain HTTP.
    let build = || builder().build().or_else(|_| builder().tls_certs_only([]).build()).ok();
    CLIENTS.with_borrow_mut(|clients| clients.entry(kind).or_insert_with(build).clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn doorman(url: &str) -> Doorman {
        let terms = ForwardAuth {
            url: url.into(),
            method: "GET".into(),
            sign_in: None,
            response_headers: Vec::new(),
            may_be_local: false,
        };
        Doorman::new(&terms).unwrap()
    }

    #[test]
    fn in_a_cluster_no_question_is_made_for_the_gateways_own_machine() {
        let request = RequestHeader::build("GET", b"/", None).unwrap();
        let asks = |url| doorman(url).question(&request, &Origin::default()).is_some();
        assert!(asks("http://auth.test/check"));
        for url in ["http://127.0.0.1/", "http://[::1]/", "http://2130706433/", "http://[::ffff:127.0.0.1]/"]
        {
            assert!(!asks(url), "{url}");
        }
    }

    #[tokio::test]
    async fn nor_does_a_name_lead_there() {
        assert_eq!(Elsewhere.resolve("localhost".parse().unwrap()).await.unwrap().count(), 0);
    }
}
