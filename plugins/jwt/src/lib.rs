//! The `jwt` plugin, which admits the requests that carry a valid JSON Web Token.

pub mod claims;
mod config;
pub mod fetched;
mod keys;

use std::sync::Arc;
use std::time::Duration;

use http::header::WWW_AUTHENTICATE;
use jsonwebtoken::{Header, Validation};
use tidegate_plugin::config::check_header_name;
use tidegate_plugin::{
    BuildContext, ConfigError, Context, Decision, HeadUse, HeaderName, HeaderValue, HttpClient, Phase,
    Plugin, PluginType, Refusal, RequestHeader, RequestState, ReservedHeaders, StatusCode, WeakCache, cookie,
};

pub use config::{Config, check_fixed_url};

use crate::claims::{ClaimHeaders, Claims};
use crate::fetched::Fetched;
use crate::keys::{KeySet, Rejected};

/// What a client gets while the identity provider cannot be reached.
pub const PROVIDER_UNAVAILABLE: Refusal = Refusal::new(
    StatusCode::SERVICE_UNAVAILABLE,
    "ProviderUnavailable",
    "The identity provider cannot be reached.",
);

/// The plugin type `jwt`.
#[derive(Default)]
#[non_exhaustive]
pub struct JwtType {
    /// By the plugin's identity, its issuer and its URL.
    key_sets: WeakCache<(String, String, Option<String>), Fetched<KeySet>>,
}

struct Jwt {
    header: HeaderName,
    kept_from_app: ReservedHeaders,
    verifier: Arc<Verifier>,
}

struct Verifier {
    id: String,
    config: Config,
    keys: Keys,
    validation: Validation,
    claim_headers: ClaimHeaders,
}

enum Keys {
    Inline(KeySet),
    Remote(Arc<Fetched<KeySet>>, HttpClient),
}

impl PluginType for JwtType {
    const NAME: &str = "jwt";
    const PHASE: Phase = Phase::Authentication;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        config.validate()
    }

    fn build(&self, config: Config, context: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        let keys = config.inline_keys()?.map(Keys::Inline).unwrap_or_else(|| {
            let key = (context.id().into(), config.issuer.clone(), config.jwks_uri.clone());
            Keys::Remote(self.key_sets.get_or_build(key, Fetched::default), context.external_http_client())
        });
        let mut validation =
            Validation { leeway: config.leeway.0.as_secs(), validate_nbf: true, ..Validation::default() };
        validation.set_issuer(&[&config.issuer]);
        validation.set_required_spec_claims(&["exp", "iss"]);
        validation.validate_aud = !config.audiences.is_empty();
        if validation.validate_aud {
            validation.set_audience(&config.audiences);
            validation.required_spec_claims.insert("aud".into());
        }
        let (header, claim_headers) =
            (check_header_name("header", &config.header)?, ClaimHeaders::new(&config.claim_headers)?);
        let hidden_token = (!config.forward_token).then(|| header.clone());
        Ok(Box::new(Jwt {
            header,
            kept_from_app: claim_headers.names().chain(hidden_token).collect(),
            verifier: Arc::new(Verifier { id: context.id().into(), config, keys, validation, claim_headers }),
        }))
    }
}

impl Plugin for Jwt {
    fn decide(&self, request: &RequestHeader, _state: &mut RequestState) -> Decision {
        let (token, verifier) = (self.token(request), self.verifier.clone());
        Decision::Wait(Box::pin(async move {
            match async { verifier.admit(&token?).await }.await {
                Ok(claims) => Decision::Then(Box::new(move |state| {
                    state.set_auth_headers(verifier.claim_headers.values(&claims));
                    state.set_user(claims::user(&claims));
                    Decision::Continue
                })),
                Err(refusal) => Decision::Refuse(refusal),
            }
        }))
    }

    fn on_forward(&self, request: &mut RequestHeader, _context: &Context) {
        self.kept_from_app.remove_from(request);
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::read_only().with_request_edits(None)
    }
}

impl Jwt {
    fn token(&self, request: &RequestHeader) -> Result<String, Refusal> {
        let config = &self.verifier.config;
        let mut lines = request.headers.get_all(&self.header).iter();
        let from_header = match (lines.next(), lines.next()) {
            // The app might read the line that was not checked.
            (Some(_), Some(_)) => return Err(invalid_token()),
            (line, _) => line.map(|line| String::from_utf8_lossy(line.as_bytes())),
        };
        let from_header = from_header.map(|line| match line.split_once(' ') {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim().to_owned(),
            _ => line.into_owned(),
        });
        let from_cookie =
            || Some(String::from_utf8_lossy(cookie(request, config.cookie.as_ref()?)?).into_owned());
        let from_query = || {
            let mut parameters = form_urlencoded::parse(request.uri.query()?.as_bytes());
            Some(
                parameters
                    .find(|(name, _)| Some(&**name) == config.query_parameter.as_deref())?
                    .1
                    .into_owned(),
            )
        };
        let no_token = Refusal::UNAUTHORIZED.with_message("The request has no token.");
        (from_header.or_else(from_cookie).or_else(from_query))
            .ok_or_else(|| no_token.with(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
    }
}

impl Verifier {
    async fn admit(&self, token: &str) -> Result<Claims, Refusal> {
        // RFC 7515 has a token refused if it marks extensions as critical that are not understood, and none is.
        let header = jsonwebtoken::decode_header(token).ok().filter(|header| header.crit.is_none());
        let claims = self.verify(token, &header.ok_or_else(invalid_token)?).await?;
        let is_met = |(name, values): (&String, &Vec<String>)| {
            if values.is_empty() {
                claims::find(&claims, name).is_some()
            } else {
                claims::has_any(&claims, name, values)
            }
        };
        if !self.config.required_claims.iter().all(is_met) {
            return Err(Refusal::FORBIDDEN);
        }
        Ok(claims)
    }

    async fn verify(&self, token: &str, header: &Header) -> Result<Claims, Refusal> {
        let (fetched, client) = match &self.keys {
            Keys::Inline(keys) => {
                return keys.verify(token, header, &self.validation).map_err(|_| invalid_token());
            }
            Keys::Remote(fetched, client) => (fetched, client),
        };
        let max_age = if fetched.is_being_fetched() { Duration::MAX } else { self.config.cache_duration.0 };
        let known = fetched.fresh(max_age);
        match known.as_ref().map(|keys| keys.verify(token, header, &self.validation)) {
            Some(Ok(claims)) => return Ok(claims),
            Some(Err(Rejected::Invalid)) => return Err(invalid_token()),
            Some(Err(Rejected::UnknownKey)) | None => {}
        }
        let fetch = KeySet::fetch(client, &self.config.issuer, self.config.jwks_uri.as_deref());
        let keys = fetched.get(Duration::ZERO, &self.id, fetch).await.ok_or(PROVIDER_UNAVAILABLE)?;
        if known.is_some_and(|known| Arc::ptr_eq(&known, &keys)) {
            return Err(invalid_token());
        }
        keys.verify(token, header, &self.validation).map_err(|_| invalid_token())
    }
}

fn invalid_token() -> Refusal {
    let challenge = HeaderValue::from_static("Bearer error=\"invalid_token\"");
    Refusal::UNAUTHORIZED.with_message("The token is not valid.").with(WWW_AUTHENTICATE, challenge)
}
