//! The `oidc` plugin, which signs visitors in with OpenID Connect.
//!
//! All state is in the visitor's cookies, so gateways share nothing but the key.

mod config;
mod cookies;
mod flow;
mod provider;
mod session;

use std::sync::Arc;

use http::header::{AUTHORIZATION, COOKIE};
use tidegate_jwt::claims::ClaimHeaders;
use tidegate_jwt::fetched::Fetched;
use tidegate_plugin::config::SecretKeyRef;
use tidegate_plugin::{
    BuildContext, ConfigError, Context, Decision, HeadUse, HeaderValue, Phase, Plugin, PluginType,
    PrivateCookies, RequestHeader, RequestState, ReservedHeaders, WeakCache,
};

pub use config::Config;

use crate::cookies::{Keys, MIN_SECRET_CHARS};
use crate::flow::RelyingParty;
use crate::provider::{Http, Metadata, Provider};
use crate::session::Refreshes;

/// The plugin type `oidc`.
#[derive(Default)]
#[non_exhaustive]
pub struct OidcType {
    /// Both are by the plugin's identity and its issuer.
    metadata: WeakCache<(String, String), Fetched<Metadata>>,
    refreshes: WeakCache<(String, String), Refreshes>,
}

struct Oidc {
    relying_party: Arc<RelyingParty>,
    kept_from_app: ReservedHeaders,
}

impl PluginType for OidcType {
    const NAME: &str = "oidc";
    const PHASE: Phase = Phase::Authentication;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        config.validate()
    }

    fn secrets(&self, config: &Config) -> Vec<SecretKeyRef> {
        config
            .client_id_ref
            .iter()
            .chain(&config.client_secret_ref)
            .chain([&config.cookie_secret_ref])
            .cloned()
            .collect()
    }

    fn validate_secret(
        &self,
        config: &Config,
        secret: &SecretKeyRef,
        value: &str,
    ) -> Result<(), ConfigError> {
        let place = format!("the key {} of Secret {}", secret.key, secret.name);
        let shortest = cookies::secrets(value).map(|line| line.chars().count()).min().unwrap_or(0);
        if *secret == config.cookie_secret_ref && shortest < MIN_SECRET_CHARS {
            let cause = format!("{place} has fewer than {MIN_SECRET_CHARS} characters");
            return Err(ConfigError::new(
                "cookieSecretRef",
                cause,
                "use the output of openssl rand -base64 32",
            ));
        }
        if shortest == 0 {
            let field =
                if config.client_id_ref.as_ref() == Some(secret) { "clientIdRef" } else { "clientSecretRef" };
            return Err(ConfigError::new(
                field,
                format!("{place} is empty"),
                "put there what the provider gave you",
            ));
        }
        Ok(())
    }

    fn build(&self, mut config: Config, context: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        if let Some(secret) = &config.client_id_ref {
            config.client_id = context.secret(secret)?.text().trim().into();
        }
        let key = (context.id().to_owned(), config.issuer.clone());
        let keys = Keys::derive(context.secret(&config.cookie_secret_ref)?.text(), context.id());
        let client_secret =
            config.client_secret_ref.as_ref().map(|secret| context.secret(secret)).transpose()?;
        let claim_headers = ClaimHeaders::new(&config.claim_headers)?;
        let kept_from_app =
            claim_headers.names().chain(config.forward_access_token.then_some(AUTHORIZATION)).collect();
        let provider = Provider {
            plugin: context.id().into(),
            client_secret: client_secret
                .and_then(|secret| cookies::secrets(secret.text()).next())
                .map(String::from),
            http: Http(context.external_http_client()),
            metadata: self.metadata.get_or_build(key.clone(), Fetched::default),
            config,
        };
        let refreshes = self.refreshes.get_or_build(key, Refreshes::default);
        Ok(Box::new(Oidc {
            relying_party: Arc::new(RelyingParty::new(provider, keys, claim_headers, refreshes)),
            kept_from_app,
        }))
    }
}

impl Plugin for Oidc {
    fn decide(&self, request: &RequestHeader, state: &mut RequestState) -> Decision {
        self.relying_party.decide(request, state.context.origin)
    }

    fn on_forward(&self, request: &mut RequestHeader, _context: &Context) {
        self.kept_from_app.remove_from(request);
        // Tidegate's gateway has done this already, but another proxy that runs the plugin has not.
        let lines = || request.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes);
        if lines().any(PrivateCookies::may_be_in) {
            let others = PrivateCookies::join_others(lines());
            request.insert_header(COOKIE, others).ok();
        }
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::read_only().with_request_edits(None)
    }
}
