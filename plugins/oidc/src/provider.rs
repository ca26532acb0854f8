//! The calls to the identity provider.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT, AUTHORIZATION};
use http::{Method, Response};
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreIdToken, CoreTokenResponse,
};
use openidconnect::url::Url;
use openidconnect::{
    AsyncHttpClient, AuthType, AuthorizationCode, ClaimsVerificationError, ClientId, ClientSecret, CsrfToken,
    EndpointMaybeSet, EndpointNotSet, EndpointSet, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge,
    PkceCodeVerifier, ProviderMetadataWithLogout, RedirectUrl, RefreshToken, RequestTokenError, Scope,
};
use serde::{Deserialize, Serialize};
use tidegate_jwt::claims::{self, Claims};
use tidegate_jwt::fetched::{Fetched, describe};
use tidegate_plugin::{BoxFuture, HttpClient, HttpError, HttpRequest};

use crate::config::Config;
use crate::session::{Failure, Session, now};

const METADATA_MAX_AGE: Duration = Duration::from_secs(3600);
/// For a provider that does not say when its tokens expire.
const DEFAULT_TOKEN_SECONDS: i64 = 300;

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

/// The discovery document, with the provider's keys.
pub(crate) type Metadata = ProviderMetadataWithLogout;

pub(crate) struct Provider {
    pub plugin: String,
    pub config: Config,
    pub client_secret: Option<String>,
    pub http: Http,
    pub metadata: Arc<Fetched<Metadata>>,
}

/// The gateway's HTTP client, as `openidconnect` takes one.
pub(crate) struct Http(pub HttpClient);

/// A sign-in that has begun. The visitor keeps it in a cookie, so that any gateway can finish it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Login {
    pub state: String,
    nonce: String,
    pkce_verifier: String,
    pub redirect_uri: String,
    pub return_url: String,
    pub started: i64,
}

impl Provider {
    /// The URL of the provider's sign-in page, and what must be remembered meanwhile.
    pub async fn start_login(
        &self,
        redirect_uri: String,
        return_url: String,
    ) -> Result<(Url, Login), Failure> {
        let client = self
            .client(&*self.metadata(METADATA_MAX_AGE).await?)
            .set_redirect_uri(self.redirect_url(&redirect_uri)?);
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let scopes = self.config.scopes.iter().filter(|scope| *scope != "openid").cloned().map(Scope::new);
        let mut request = client
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                CsrfToken::new_random,
                Nonce::new_random,
            )
            .add_scopes(scopes)
            .set_pkce_challenge(challenge);
        for (name, value) in &self.config.authorization_parameters {
            request = request.add_extra_param(name, value);
        }
        let (url, state, nonce) = request.url();
        let (state, nonce, pkce_verifier) =
            (state.into_secret(), nonce.secret().clone(), verifier.into_secret());
        Ok((url, Login { state, nonce, pkce_verifier, redirect_uri, return_url, started: now() }))
    }

    pub async fn finish_login(&self, login: &Login, code: String) -> Result<Session, Failure> {
        let client = self
            .client(&*self.metadata(METADATA_MAX_AGE).await?)
            .set_redirect_uri(self.redirect_url(&login.redirect_uri)?);
        let request =
            client.exchange_code(AuthorizationCode::new(code)).map_err(|error| self.unavailable(&error))?;
        let request = request.set_pkce_verifier(PkceCodeVerifier::new(login.pkce_verifier.clone()));
        let tokens = request.request_async(&self.http).await.map_err(|error| self.token_failure(error))?;
        let id_token = tokens.extra_fields().id_token().ok_or_else(|| self.refused("it sent no ID token"))?;
        let claims = self.verify(id_token, Some(&login.nonce)).await?;
        let first = Session { started: now(), ..Session::default() };
        self.session_from(first, &tokens, claims).await
    }

    pub async fn refresh(&self, session: Session, refresh_token: String) -> Result<Session, Failure> {
        let (client, refresh_token) =
            (self.client(&*self.metadata(METADATA_MAX_AGE).await?), RefreshToken::new(refresh_token));
        let request =
            client.exchange_refresh_token(&refresh_token).map_err(|error| self.unavailable(&error))?;
        let tokens = request.request_async(&self.http).await.map_err(|error| self.token_failure(error))?;
        let claims = match tokens.extra_fields().id_token() {
            Some(id_token) => self.verify(id_token, None).await?,
            None => {
                Claims::from_iter(session.claims.get("sub").map(|subject| ("sub".into(), subject.clone())))
            }
        };
        if claims.get("sub") != session.claims.get("sub") {
            return Err(self.refused("a refreshed token is about another user"));
        }
        self.session_from(session, &tokens, claims).await
    }

    /// Where the visitor ends the provider's own session, if it has such a page.
    pub async fn logout_url(&self, id_token: Option<&str>) -> Option<Url> {
        let metadata = self.metadata(METADATA_MAX_AGE).await.ok()?;
        let mut url = metadata.additional_metadata().end_session_endpoint.as_ref()?.url().clone();
        url.query_pairs_mut()
            .append_pair("client_id", &self.config.client_id)
            .extend_pairs(id_token.map(|token| ("id_token_hint", token)))
            .extend_pairs(self.config.post_logout_url.as_ref().map(|url| ("post_logout_redirect_uri", url)));
        Some(url)
    }

    /// `earlier` with new tokens. Claims that the ID token lacks are asked for at the UserInfo endpoint.
    async fn session_from(
        &self,
        earlier: Session,
        tokens: &CoreTokenResponse,
        mut found: Claims,
    ) -> Result<Session, Failure> {
        let (needed, access_token) = (self.config.needed_claims(), tokens.access_token().secret());
        let lifetime = tokens.expires_in().map(|lifetime| now().saturating_add_unsigned(lifetime.as_secs()));
        let expires = lifetime
            .or(found.get("exp").and_then(|expiry| expiry.as_i64()))
            .unwrap_or(now() + DEFAULT_TOKEN_SECONDS);
        let id_token = tokens.extra_fields().id_token();
        if needed.iter().any(|name| claims::find(&found, name).is_none()) {
            match self.user_info(access_token, &found).await? {
                Some(user_info) => found = user_info.into_iter().chain(found).collect(),
                None if id_token.is_none() => found = earlier.claims,
                None => {}
            }
        }
        Ok(Session {
            claims: select(&found, &needed),
            expires,
            started: earlier.started,
            id_token: id_token.map(ToString::to_string).or(earlier.id_token),
            access_token: self.config.forward_access_token.then(|| access_token.clone()),
            refresh_token: tokens
                .refresh_token()
                .map(|token| token.secret().clone())
                .or(earlier.refresh_token),
        })
    }

    /// `None` if the provider has no such endpoint, or the access token is for another audience.
    async fn user_info(&self, access_token: &str, id_claims: &Claims) -> Result<Option<Claims>, Failure> {
        let metadata = self.metadata(METADATA_MAX_AGE).await?;
        let Some(endpoint) = metadata.userinfo_endpoint() else { return Ok(None) };
        let mut request = HttpRequest::new(Method::GET, endpoint.as_str());
        let bearer = format!("Bearer {access_token}")
            .parse()
            .map_err(|_| self.refused("its access token is not text"))?;
        request
            .headers
            .extend([(AUTHORIZATION, bearer), (ACCEPT, http::HeaderValue::from_static("application/json"))]);
        let response = self.http.0.send(request).await.map_err(|error| self.unavailable(&error))?;
        let claims =
            serde_json::from_slice::<Claims>(response.body()).ok().filter(|_| response.status().is_success());
        Ok(claims.filter(|claims| claims.get("sub") == id_claims.get("sub")))
    }

    /// The claims of a valid ID token. A refreshed one need have no nonce.
    async fn verify(&self, id_token: &CoreIdToken, nonce: Option<&str>) -> Result<Claims, Failure> {
        let verify_with = |metadata: &Metadata| {
            let client = self.client(metadata);
            // Some providers list a project or an API beside the client.
            let verifier = client.id_token_verifier().set_other_audience_verifier_fn(|_| true);
            let check_nonce = |sent: Option<&Nonce>| match nonce {
                Some(nonce) if sent.is_none_or(|sent| sent.secret() != nonce) => {
                    Err("it is not this sign-in's".to_owned())
                }
                _ => Ok(()),
            };
            Ok(id_token.claims(&verifier, check_nonce)?.authorized_party().cloned())
        };
        let mut verified = verify_with(&*self.metadata(METADATA_MAX_AGE).await?);
        if let Err(ClaimsVerificationError::SignatureVerification(_)) = verified {
            // The provider may have rotated its keys.
            verified = verify_with(&*self.metadata(Duration::ZERO).await?);
        }
        match verified
            .map_err(|error| self.refused(&format!("its ID token is not valid: {}", describe(&error))))?
        {
            Some(party) if *party != self.config.client_id => {
                Err(self.refused("its ID token is for another client"))
            }
            _ => jsonwebtoken::dangerous::insecure_decode_claims(id_token.to_string())
                .map_err(|error| self.refused(&describe(&error))),
        }
    }

    async fn metadata(&self, max_age: Duration) -> Result<Arc<Metadata>, Failure> {
        let fetch = async {
            let issuer = IssuerUrl::new(self.config.issuer.clone()).map_err(|error| describe(&error))?;
            Metadata::discover_async(issuer, &self.http).await.map_err(|error| describe(&error))
        };
        self.metadata.get(max_age, &self.plugin, fetch).await.ok_or(Failure::Unavailable)
    }

    fn client(&self, metadata: &Metadata) -> Client {
        let methods = metadata.token_endpoint_auth_methods_supported();
        let takes_basic =
            methods.is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let (id, secret) =
            (ClientId::new(self.config.client_id.clone()), self.client_secret.clone().map(ClientSecret::new));
        CoreClient::from_provider_metadata(metadata.clone(), id, secret).set_auth_type(if takes_basic {
            AuthType::BasicAuth
        } else {
            AuthType::RequestBody
        })
    }

    fn redirect_url(&self, url: &str) -> Result<RedirectUrl, Failure> {
        RedirectUrl::new(url.into()).map_err(|_| Failure::Refused)
    }

    fn token_failure<E: openidconnect::ErrorResponse + 'static>(
        &self,
        error: RequestTokenError<HttpError, E>,
    ) -> Failure {
        match error {
            RequestTokenError::ServerResponse(response) => self.refused(&response.to_string()),
            other => self.unavailable(&other),
        }
    }

    fn unavailable(&self, error: &dyn std::error::Error) -> Failure {
        tracing::warn!(plugin = self.plugin, cause = describe(error), "cannot reach the identity provider");
        Failure::Unavailable
    }

    fn refused(&self, cause: &str) -> Failure {
        let cause = &cause[..cause.floor_char_boundary(400)];
        tracing::warn!(plugin = self.plugin, cause, "the identity provider did not sign a visitor in");
        Failure::Refused
    }
}

impl<'c> AsyncHttpClient<'c> for Http {
    type Error = HttpError;
    type Future = BoxFuture<Result<Response<Vec<u8>>, HttpError>>;

    fn call(&'c self, request: http::Request<Vec<u8>>) -> Self::Future {
        let ((head, body), client) = (request.into_parts(), self.0.clone());
        let mut request = HttpRequest::new(head.method, head.uri.to_string());
        (request.headers, request.body) = (head.headers, body.into());
        Box::pin(async move { Ok(client.send(request).await?.map(Vec::from)) })
    }
}

/// Only these claims, each under the name or path by which it was found.
fn select(all: &Claims, names: &BTreeSet<&str>) -> Claims {
    names.iter().filter_map(|&name| Some((name.to_owned(), claims::find(all, name)?.clone()))).collect()
}
