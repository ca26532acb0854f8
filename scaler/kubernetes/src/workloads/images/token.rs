//! Exchanging a credential for a registry's bearer token.
//!
//! `oci-client` can do this too, but it drops the token endpoint's status and goes on anonymously, so that a
//! rate limit or an outage would look like a wrong password.

use http::header::WWW_AUTHENTICATE;
use http::{HeaderValue, StatusCode};
use http_auth::ChallengeParser;
use oci_client::Reference;
use oci_client::secrets::RegistryAuth;
use reqwest::{Client, Url};
use serde::Deserialize;

use super::error::{Error, is_overloaded, quote};

/// Registries return the token under either name.
#[derive(Deserialize)]
struct TokenResponse {
    token: Option<String>,
    access_token: Option<String>,
}

/// Where to get a token to pull the image. `None` for a registry that uses no tokens.
pub(super) async fn endpoint(client: &Client, scheme: &str, image: &Reference) -> Result<Option<Url>, Error> {
    let ping = client.get(format!("{scheme}://{}/v2/", image.resolve_registry())).send().await;
    let response = ping.map_err(|error| Error::Connection(quote(&error)))?;
    if is_overloaded(response.status().as_u16()) {
        return Err(Error::Unavailable(format!("the registry answers {}", response.status())));
    }
    let headers = response.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
    let mut challenges = headers.flat_map(|header| ChallengeParser::new(header).map_while(Result::ok));
    let Some(bearer) = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("Bearer")) else {
        return Ok(None);
    };
    let parameter = |wanted: &str| {
        let (_, value) = bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
        Some(value.to_unescaped())
    };
    let realm = parameter("realm").and_then(|realm| Url::parse(&realm).ok());
    let mut url = realm.ok_or_else(|| Error::Token("is not given as a URL".into()))?;
    url.query_pairs_mut().append_pair("scope", &format!("repository:{}:pull", image.repository()));
    if let Some(service) = parameter("service") {
        url.query_pairs_mut().append_pair("service", &service);
    }
    Ok(Some(url))
}

/// Exchanges a credential for a token. An error never quotes the response body: the registry chooses this URL, and
/// could point it at an internal page to expose that page's contents.
pub(super) async fn fetch(
    client: &Client,
    endpoint: &Url,
    auth: &RegistryAuth,
) -> Result<RegistryAuth, Error> {
    let request = client.get(endpoint.clone());
    let request = match auth {
        RegistryAuth::Bearer(_) => return Ok(auth.clone()),
        RegistryAuth::Basic(user, password) => request.basic_auth(user, Some(password)),
        RegistryAuth::Anonymous => request,
    };
    let unreachable = |error: reqwest::Error| Error::Connection(quote(&error));
    let response = request.send().await.map_err(unreachable)?;
    match response.status() {
        StatusCode::OK => {}
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => return Err(Error::Denied),
        status if is_overloaded(status.as_u16()) => {
            return Err(Error::Unavailable(format!("the registry's token endpoint answers {status}")));
        }
        status => return Err(Error::Token(format!("answers {status}"))),
    }
    let body = response.bytes().await.map_err(unreachable)?;
    let answer = serde_json::from_slice::<TokenResponse>(&body).ok();
    let tokens = answer.into_iter().flat_map(|answer| [answer.token, answer.access_token]).flatten();
    let token = tokens.into_iter().find(|token| !token.is_empty());
    token.map(RegistryAuth::Bearer).ok_or_else(|| Error::Token("answers without a token".into()))
}

/// Whether a token can be sent in a header. `oci-client` panics on one that cannot.
pub(super) fn is_sendable(auth: &RegistryAuth) -> bool {
    !matches!(auth, RegistryAuth::Bearer(token) if HeaderValue::from_str(token).is_err())
}
