//! What happens to one request: it is admitted, sent to sign in, or is itself a callback or a logout.

use std::sync::Arc;

use http::header::{ACCEPT, AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, UPGRADE};
use http::{Method, StatusCode};
use ring::digest::{SHA256, digest};
use tidegate_jwt::PROVIDER_UNAVAILABLE;
use tidegate_jwt::claims::ClaimHeaders;
use tidegate_plugin::{
    Decision, HeaderValue, Headers, Origin, PrivateCookies, Refusal, Reply, RequestHeader, authority,
    without_port,
};

use crate::config::Config;
use crate::cookies::{Cookie, Keys};
use crate::provider::{Login, Provider};
use crate::session::{Failure, Refreshes, Session, now};

/// How long a visitor has to sign in at the provider.
const LOGIN_SECONDS: i64 = 15 * 60;
/// After a sign-in that began at a longer URL, the visitor is sent to the host's root.
const MAX_RETURN_URL_BYTES: usize = 2048;

const SIGN_IN_FAILED: Refusal =
    Refusal::new(StatusCode::FORBIDDEN, "SignInFailed", "The identity provider did not sign you in.");
const SIGN_IN_EXPIRED: Refusal = Refusal::new(
    StatusCode::BAD_REQUEST,
    "SignInExpired",
    "This sign-in has expired, or began in another browser. Open the app again.",
);
const SESSION_TOO_LARGE: Refusal = Refusal::new(
    StatusCode::INTERNAL_SERVER_ERROR,
    "SessionTooLarge",
    "Your tokens and groups do not fit into cookies.",
);

/// One Plugin as a client of its provider.
pub(crate) struct RelyingParty {
    provider: Provider,
    keys: Keys,
    claim_headers: ClaimHeaders,
    refreshes: Arc<Refreshes>,
    /// Tells this Plugin's cookies from those of others on the same host.
    cookie_prefix: String,
    cookie_domain: Option<String>,
    /// The parts of the config that a session depends on. If they change, visitors sign in again.
    fingerprint: String,
}

/// The host that a request is for.
struct Site {
    origin: Origin,
    authority: String,
    /// Whether it is one of the hosts that share a session.
    is_shared: bool,
    /// What its cookies are bound to.
    binding: String,
}

/// A request that has to wait for the provider.
struct Visit {
    party: Arc<RelyingParty>,
    request: RequestHeader,
    site: Site,
}

impl RelyingParty {
    pub fn new(
        provider: Provider,
        keys: Keys,
        claim_headers: ClaimHeaders,
        refreshes: Arc<Refreshes>,
    ) -> Self {
        let config = &provider.config;
        let hash: String = digest(&SHA256, provider.plugin.as_bytes()).as_ref()[..4]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let kept = (&config.issuer, &config.client_id, config.needed_claims(), config.forward_access_token);
        Self {
            cookie_prefix: format!("{}{hash}", PrivateCookies::PREFIX),
            cookie_domain: config.cookie_domain(),
            fingerprint: serde_json::json!(kept).to_string(),
            provider,
            keys,
            claim_headers,
            refreshes,
        }
    }

    pub fn decide(self: &Arc<Self>, request: &RequestHeader, origin: Origin) -> Decision {
        let Some(site) = self.site(request, origin) else { return Decision::Refuse(Refusal::BAD_REQUEST) };
        let (config, path) = (self.config(), request.uri.path());
        let session = self
            .session_cookie(&site)
            .get::<Session>(request)
            .filter(|session| self.seconds_left(session) > 0);
        let is_endpoint = path == config.callback_path || path == config.logout_path;
        if let Some(session) = session.as_ref().filter(|session| !is_endpoint && now() < session.expires) {
            return self.admit(session, Headers::new());
        }
        let visit = Visit { party: self.clone(), request: request.clone(), site };
        Decision::Wait(Box::pin(async move {
            let (config, path) = (visit.party.config(), visit.request.uri.path());
            let decision = match session {
                _ if path == config.callback_path => visit.finish_login().await,
                session if path == config.logout_path => Ok(visit.log_out(session).await),
                Some(session) => visit.refresh(session).await,
                None => visit.start_login().await,
            };
            decision.unwrap_or_else(Decision::Refuse)
        }))
    }

    fn config(&self) -> &Config {
        &self.provider.config
    }

    fn site(&self, request: &RequestHeader, origin: Origin) -> Option<Site> {
        let authority = authority(request)?.to_ascii_lowercase();
        let (host, _) = without_port(&authority);
        let is_shared = self.config().lists(host);
        let binding = format!("{}\n{}", if is_shared { "*" } else { host }, self.fingerprint);
        Some(Site { origin, authority, is_shared, binding })
    }

    fn seconds_left(&self, session: &Session) -> i64 {
        session
            .started
            .saturating_add_unsigned(self.config().session_lifetime.0.as_secs())
            .saturating_sub(now())
    }

    /// The claims are judged at each request, so that a change of the config applies to the sessions that exist.
    fn admit(&self, session: &Session, cookies: Headers) -> Decision {
        if !self.config().admits(&session.claims) {
            let message = format!(
                "Your account may not use this app. To use another, open {}.",
                self.config().logout_path
            );
            return Decision::Refuse(Refusal {
                headers: cookies,
                ..Refusal::FORBIDDEN.with_message(message)
            });
        }
        let mut headers = self.claim_headers.values(&session.claims);
        if let Some(Ok(bearer)) = session.access_token.as_ref().map(|token| format!("Bearer {token}").parse())
        {
            headers.push((AUTHORIZATION, bearer));
        }
        let user = tidegate_jwt::claims::user(&session.claims).to_owned();
        Decision::Then(Box::new(move |state| {
            state.set_auth_headers(headers);
            state.set_user(user);
            if !cookies.is_empty() {
                // A shared cache must not hand the session to others.
                state.context.reply_headers.push((CACHE_CONTROL, HeaderValue::from_static("private")));
                state.context.reply_headers.extend(cookies);
            }
            Decision::Continue
        }))
    }

    /// A host that is not listed may still be sent the shared cookie, so its own has another name.
    fn session_cookie<'a>(&'a self, site: &'a Site) -> Cookie<'a> {
        self.cookie(site, if site.is_shared { "shared" } else { "host" }, "/")
    }

    /// Each sign-in has a cookie of its own, since several tabs may sign in at once.
    fn login_cookie<'a>(&'a self, site: &'a Site, state: &str) -> Cookie<'a> {
        let suffix: String = state.chars().filter(char::is_ascii_alphanumeric).take(8).collect();
        self.cookie(site, &format!("login-{suffix}"), &self.config().callback_path)
    }

    fn cookie<'a>(&'a self, site: &'a Site, suffix: &str, path: &str) -> Cookie<'a> {
        let domain =
            self.cookie_domain.as_ref().filter(|_| site.is_shared).map(|domain| format!("; Domain={domain}"));
        let secure = if site.origin.secure { "; Secure" } else { "" };
        Cookie {
            keys: &self.keys,
            name: format!("{}-{suffix}", self.cookie_prefix),
            binding: &site.binding,
            attributes: format!("; Path={path}{}{secure}", domain.unwrap_or_default()),
        }
    }
}

impl Visit {
    async fn start_login(&self) -> Result<Decision, Refusal> {
        if !is_navigation(&self.request) {
            return Err(Refusal::UNAUTHORIZED);
        }
        let (Site { origin, authority, is_shared, .. }, config) = (&self.site, self.party.config());
        let scheme = origin.scheme();
        let (own_host, _) = without_port(authority);
        let callback_host = config.hosts.first().filter(|_| *is_shared).map_or(own_host, String::as_str);
        let redirect_uri =
            format!("{scheme}://{callback_host}{}{}", &authority[own_host.len()..], config.callback_path);
        let target = self.request.uri.path_and_query().map(|target| target.as_str());
        let target = target.filter(|target| target.starts_with('/') && target.len() <= MAX_RETURN_URL_BYTES);
        let return_url = format!("{scheme}://{authority}{}", target.unwrap_or("/"));

        let (url, login) =
            self.party.provider.start_login(redirect_uri, return_url).await.map_err(refusal)?;
        let cookie = self.party.login_cookie(&self.site, &login.state).set(&login, LOGIN_SECONDS);
        Ok(self.redirect(url.as_str(), cookie.ok_or(SESSION_TOO_LARGE)?))
    }

    async fn finish_login(&self) -> Result<Decision, Refusal> {
        let parameter = |wanted: &str| {
            let mut all = form_urlencoded::parse(self.request.uri.query()?.as_bytes());
            Some(all.find(|(name, _)| name == wanted)?.1.into_owned())
        };
        let state = parameter("state").ok_or(SIGN_IN_EXPIRED)?;
        let cookie = self.party.login_cookie(&self.site, &state);
        let login = cookie.get::<Login>(&self.request);
        let login = login
            .filter(|login| login.state == state && now() - login.started <= LOGIN_SECONDS)
            .ok_or(SIGN_IN_EXPIRED)?;
        // A response that names another issuer is meant for another client (RFC 9207).
        if parameter("iss").is_some_and(|issuer| issuer != self.party.config().issuer) {
            return Err(SIGN_IN_FAILED);
        }
        let code = parameter("code").ok_or(SIGN_IN_FAILED)?;
        let session = self.party.provider.finish_login(&login, code).await.map_err(refusal)?;
        let mut cookies = self.store(&session)?;
        cookies.extend(cookie.remove(&self.request));
        Ok(self.redirect(&login.return_url, cookies))
    }

    async fn refresh(&self, session: Session) -> Result<Decision, Refusal> {
        let Some(token) = session.refresh_token.clone() else { return self.start_login().await };
        let (party, key) = (self.party.clone(), (token.clone(), session.expires));
        match self
            .party
            .refreshes
            .join(key, async move { party.provider.refresh(session, token).await })
            .await
        {
            Ok(session) => Ok(self.party.admit(&session, self.store(&session)?)),
            Err(Failure::Refused) => self.start_login().await,
            Err(Failure::Unavailable) => Err(PROVIDER_UNAVAILABLE),
        }
    }

    async fn log_out(&self, session: Option<Session>) -> Decision {
        let cookies = self.party.session_cookie(&self.site).remove(&self.request);
        let id_token = session.and_then(|session| session.id_token);
        let at_provider = self.party.provider.logout_url(id_token.as_deref()).await;
        if let Some(url) =
            at_provider.as_ref().map(|url| url.as_str()).or(self.party.config().post_logout_url.as_deref())
        {
            return self.redirect(url, cookies);
        }
        let mut reply = Reply::new(StatusCode::OK, "SignedOut")
            .with_header(CONTENT_TYPE, HeaderValue::from_static("text/plain"))
            .with_header(CACHE_CONTROL, HeaderValue::from_static("no-store"))
            .with_body("You are signed out.\n");
        reply.headers.extend(cookies);
        Decision::Reply(reply)
    }

    fn store(&self, session: &Session) -> Result<Headers, Refusal> {
        self.party
            .session_cookie(&self.site)
            .set(session, self.party.seconds_left(session))
            .ok_or(SESSION_TOO_LARGE)
    }

    fn redirect(&self, location: &str, cookies: Headers) -> Decision {
        let mut redirect = Refusal::redirect(StatusCode::FOUND, location);
        redirect.headers.extend(cookies);
        Decision::answer(&self.request, redirect)
    }
}

fn refusal(failure: Failure) -> Refusal {
    match failure {
        Failure::Unavailable => PROVIDER_UNAVAILABLE,
        Failure::Refused => SIGN_IN_FAILED,
    }
}

/// Whether the client could show the provider's page. A script or an image could not, and would only collect cookies.
fn is_navigation(request: &RequestHeader) -> bool {
    let header = |name: &str| request.headers.get(name).and_then(|value| value.to_str().ok());
    if let Some(mode) = header("sec-fetch-mode") {
        return mode == "navigate";
    }
    matches!(request.method, Method::GET | Method::HEAD)
        && !request.headers.contains_key(UPGRADE)
        && !request.headers.contains_key("x-requested-with")
        && header(ACCEPT.as_str()).is_none_or(|accept| accept == "*/*" || accept.contains("text/html"))
}
