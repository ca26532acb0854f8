//! The `basic-auth` plugin: HTTP's Basic authentication, against an htpasswd file in a Secret.

mod hashing;
mod htpasswd;
mod password_file;

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderValue;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::config::SecretKeyRef;
use tidegate_plugin::{
    BuildContext, Check, ConfigError, Context, Decision, HeadUse, HeaderEdits, Phase, Plugin, PluginType,
    Refusal, RequestHeader, RequestState, WeakCache,
};
use tidegate_proto::{HashError, RouteId, SharedId, hash_cost};

use crate::hashing::{HashingShare, HashingThread};
use crate::password_file::{Credentials, PasswordFile};

/// Some hashes take longer the longer the password is, so its length is limited.
const MAX_PASSWORD_BYTES: usize = 256;

/// Asks for a name and a password, and answers wrong ones with 401.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// The Secret that lists the users.
    pub secret_ref: UsersRef,
    /// The name of the protected area, which some browsers show.
    #[serde(default = "default_realm")]
    pub realm: String,
    /// Whether `Authorization` is kept from the app.
    #[serde(default)]
    pub hide_credentials: bool,
}

/// Where the users are listed.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct UsersRef {
    /// The name of a Secret in the Plugin's namespace.
    pub name: String,
    /// The key that holds a file as `htpasswd -B` writes it.
    #[serde(default = "default_key")]
    pub key: String,
}

/// The plugin type `basic-auth`.
#[derive(Default)]
#[non_exhaustive]
pub struct BasicAuthType {
    files: WeakCache<SharedId, PasswordFile>,
    shares: WeakCache<RouteId, HashingShare>,
    thread: Arc<HashingThread>,
}

struct BasicAuth {
    file: Arc<PasswordFile>,
    share: Arc<HashingShare>,
    challenge: Refusal,
    hides_credentials: bool,
}

impl PluginType for BasicAuthType {
    const NAME: &str = "basic-auth";
    const PHASE: Phase = Phase::Authentication;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        if config.realm.contains(char::is_control) {
            return Err(ConfigError::new("realm", "it has a control character", "use one line of text"));
        }
        config.secret().validate("secretRef")
    }

    fn secrets(&self, config: &Config) -> Vec<SecretKeyRef> {
        vec![config.secret()]
    }

    fn validate_secret(&self, _: &Config, secret: &SecretKeyRef, file: &str) -> Result<(), ConfigError> {
        // A user is named by number, since a malformed line may be a password.
        for ((_, hash), number) in htpasswd::users(file).zip(1..) {
            let Err(error) = hash_cost(hash) else { continue };
            let fault = match error {
                HashError::Unknown => "no password hash that Tidegate knows",
                _ => "a hash that takes too long to check",
            };
            let cause = format!("Secret {} has {fault} for user {number}", secret.name);
            return Err(ConfigError::new("secretRef", cause, error.to_string()));
        }
        Ok(())
    }

    fn build(&self, config: Config, context: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        let users = context.secret(&config.secret())?;
        let challenge =
            format!("Basic realm=\"{}\"", config.realm.replace('\\', "\\\\").replace('"', "\\\""));
        let challenge = challenge.parse().unwrap_or(HeaderValue::from_static("Basic realm=\"\""));
        Ok(Box::new(BasicAuth {
            file: self.files.get_or_build(users.id().clone(), || PasswordFile::parse(users.text())),
            share: self.shares.get_or_build(context.route().clone(), || self.thread.new_share()),
            challenge: Refusal::UNAUTHORIZED.with(WWW_AUTHENTICATE, challenge),
            hides_credentials: config.hide_credentials,
        }))
    }
}

impl Plugin for BasicAuth {
    fn check(&self, request: &RequestHeader, _context: &Context) -> Option<Check> {
        let offered = credentials(request);
        if offered.as_ref().is_some_and(|offered| self.file.is_cached(offered)) {
            return None;
        }
        let (file, share, challenge) = (self.file.clone(), self.share.clone(), self.challenge.clone());
        Some(Box::pin(async move {
            let Some(offered) = offered else { return Err(challenge) };
            if file.verify(&share, offered).await { Ok(Vec::new()) } else { Err(challenge) }
        }))
    }

    /// It runs only once the check has passed.
    fn decide(&self, request: &RequestHeader, state: &mut RequestState) -> Decision {
        if let Some(accepted) = credentials(request) {
            state.set_user(accepted.user);
        }
        Decision::Continue
    }

    fn on_forward(&self, request: &mut RequestHeader, _context: &Context) {
        if self.hides_credentials {
            request.remove_header(&AUTHORIZATION);
        }
    }

    fn head_use(&self) -> HeadUse {
        let remove = Vec::from_iter(self.hides_credentials.then(|| AUTHORIZATION.to_string()));
        HeadUse::read_only().with_request_edits(Some(HeaderEdits { remove, ..HeaderEdits::default() }))
    }
}

impl Config {
    fn secret(&self) -> SecretKeyRef {
        SecretKeyRef::new(&self.secret_ref.name, &self.secret_ref.key)
    }
}

fn credentials(request: &RequestHeader) -> Option<Credentials> {
    let (scheme, encoded) = request.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let decoded = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let colon = decoded.iter().position(|&byte| byte == b':')?;
    let (user, password) = (&decoded[..colon], &decoded[colon + 1..]);
    (password.len() <= MAX_PASSWORD_BYTES)
        .then(|| Credentials { user: user.into(), password: password.into() })
}

fn default_realm() -> String {
    "Restricted".into()
}

fn default_key() -> String {
    "auth".into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidegate_plugin::{Registry, Services};
    use tidegate_proto::SharedText;

    use super::*;

    const USERS: &str =
        "# staff\n ann:$2y$04$pIrgCCROLEOA0ipc4KcSFO719EaggdhpWEZ0bR2uzVVHQfQY3mxBO:comment\r\n";

    fn request(credentials: &str) -> RequestHeader {
        let mut request = RequestHeader::build("GET", b"/", None).unwrap();
        request
            .insert_header(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(credentials)))
            .unwrap();
        request
    }

    #[tokio::test]
    async fn rules_share_one_file_and_its_cache_of_good_passwords() {
        let registry = Registry::default().register(BasicAuthType::default());
        let valid =
            registry.get("basic-auth").unwrap().validate(&json!({"secretRef": {"name": "users"}})).unwrap();
        assert_eq!(valid.secrets, [SecretKeyRef::new("users", "auth")]);
        let spec = valid.spec.with_secret("users", "auth", SharedText::new("ns/users", USERS));
        let [first, second] = ["a", "b"].map(|route| {
            registry.build(&spec, &RouteId::new(route), [].into(), &Services::default()).unwrap()
        });

        let (right, context) = (request("ann:a tide of twenty letters"), Context::default());
        assert_eq!(first.check(&right, &context).unwrap().await, Ok(Vec::new()));
        assert!(second.check(&right, &context).is_none());
        for wrong in ["ann:guess", "bob:a tide of twenty letters", "ann"] {
            let refusal = second.check(&request(wrong), &context).unwrap().await.unwrap_err();
            assert_eq!(refusal.headers[0].1, "Basic realm=\"Restricted\"");
        }
    }

    #[test]
    fn a_bad_line_is_reported_without_being_quoted() {
        let registry = Registry::default().register(BasicAuthType::default());
        let (config, secret) = (json!({"secretRef": {"name": "users"}}), SecretKeyRef::new("users", "auth"));
        let validate =
            |file: &str| registry.get("basic-auth").unwrap().validate_secret(&config, &secret, file);
        assert_eq!(validate(USERS), Ok(()));
        assert_eq!(
            validate(&format!("{USERS}bob:plain words")).unwrap_err().to_string(),
            "secretRef: Secret users has no password hash that Tidegate knows for user 2; make it with htpasswd -B"
        );
    }
}
