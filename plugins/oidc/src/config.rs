//! The config of `oidc`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_jwt::check_fixed_url;
use tidegate_jwt::claims::{self, ClaimHeaders, Claims};
use tidegate_plugin::ConfigError;
use tidegate_plugin::config::{GoDuration, SecretKeyRef, check_hostname};

/// Browsers keep no cookie for longer.
const MAX_SESSION_LIFETIME: Duration = Duration::from_hours(400 * 24);
/// The plugin sets these itself.
const OWN_PARAMETERS: [&str; 9] = [
    "client_id",
    "code_challenge",
    "code_challenge_method",
    "nonce",
    "redirect_uri",
    "response_mode",
    "response_type",
    "scope",
    "state",
];

/// Signs visitors in with an OpenID Connect provider, and keeps their sessions in an encrypted cookie. A browser
/// without a session is sent to the provider, and a script's request gets a 401. With no `allowed` key, everyone whom
/// the provider signs in is admitted; otherwise one of them must match.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// The provider's URL, exactly as its discovery document has it.
    pub issuer: String,
    /// The client's id at the provider.
    #[serde(default)]
    pub client_id: String,
    /// The same from a Secret, in place of `clientId`.
    pub client_id_ref: Option<SecretKeyRef>,
    /// The client's secret. A public client has none.
    pub client_secret_ref: Option<SecretKeyRef>,
    /// A random text of at least 32 characters, with which cookies are encrypted. To rotate it, put the new one on the
    /// first line and keep the old one on the second.
    pub cookie_secret_ref: SecretKeyRef,
    /// The hosts that share one session, which must have a domain in common. The first gets all their callbacks, and
    /// the others may be wildcards such as `*.example.com`. Any other host has its own session and its own callback.
    #[serde(default)]
    pub hosts: Vec<String>,
    /// The path to which the provider sends visitors back. It must be on a route that has this Plugin.
    #[serde(default = "default_callback_path")]
    pub callback_path: String,
    /// The path that ends the session, here and at the provider.
    #[serde(default = "default_logout_path")]
    pub logout_path: String,
    /// Where the visitor is sent after that.
    pub post_logout_url: Option<String>,
    /// The scopes beside `openid`. Many providers give a refresh token only for `offline_access`.
    #[serde(default = "default_scopes")]
    pub scopes: Vec<String>,
    /// Further parameters of the request to the provider, such as `prompt` or `audience`.
    #[serde(default)]
    pub authorization_parameters: BTreeMap<String, String>,
    /// The groups whose members are admitted.
    #[serde(default)]
    pub allowed_groups: Vec<String>,
    /// The claim that lists a visitor's groups. It may be a path, such as `realm_access.roles`.
    #[serde(default = "default_groups_claim")]
    pub groups_claim: String,
    /// The domains whose e-mail addresses are admitted, unless the provider says that an address is not verified.
    #[serde(default)]
    pub allowed_email_domains: Vec<String>,
    /// Single addresses that are admitted, likewise.
    #[serde(default)]
    pub allowed_emails: Vec<String>,
    /// The header in which the app gets each claim. The app never gets these from a client.
    #[serde(default = "default_claim_headers")]
    pub claim_headers: BTreeMap<String, String>,
    /// Whether the app gets the access token, as `Authorization: Bearer`.
    #[serde(default)]
    pub forward_access_token: bool,
    /// How long refresh tokens can prolong a session. Without one, it ends when the provider's tokens expire.
    #[serde(default = "default_session_lifetime")]
    pub session_lifetime: GoDuration,
}

impl Config {
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        check_fixed_url("issuer", &self.issuer)?;
        if self.client_id.is_empty() == self.client_id_ref.is_none() {
            let fix = "give the id that the provider gave you, either here or by clientIdRef";
            return Err(ConfigError::new("clientId", "it must be given exactly once", fix));
        }
        if let Some(secret) = &self.client_id_ref {
            secret.validate("clientIdRef")?;
        }
        self.cookie_secret_ref.validate("cookieSecretRef")?;
        if let Some(secret) = &self.client_secret_ref {
            secret.validate("clientSecretRef")?;
        }
        self.validate_hosts()?;
        for (field, path) in [("callbackPath", &self.callback_path), ("logoutPath", &self.logout_path)] {
            let is_path_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"/-_.~".contains(&byte);
            if !path.starts_with('/')
                || !path.bytes().all(is_path_byte)
                || self.callback_path == self.logout_path
            {
                return Err(ConfigError::new(
                    field,
                    "it is not a path of its own",
                    "use one such as /oauth2/callback",
                ));
            }
        }
        if let Some(url) = &self.post_logout_url {
            check_fixed_url("postLogoutUrl", url)?;
        }
        if let Some(name) =
            self.authorization_parameters.keys().find(|name| OWN_PARAMETERS.contains(&name.as_str()))
        {
            return Err(ConfigError::new(
                format!("authorizationParameters.{name}"),
                "the plugin sets it",
                "remove it",
            ));
        }
        for (index, domain) in self.allowed_email_domains.iter().enumerate() {
            check_hostname(&format!("allowedEmailDomains[{index}]"), domain)?;
        }
        if self.session_lifetime.0.as_secs() == 0 || self.session_lifetime.0 > MAX_SESSION_LIFETIME {
            return Err(ConfigError::new("sessionLifetime", "it is out of range", "use from 1s to 9600h"));
        }
        ClaimHeaders::new(&self.claim_headers).map(drop)
    }

    fn validate_hosts(&self) -> Result<(), ConfigError> {
        for (index, host) in self.hosts.iter().enumerate() {
            let name = host.strip_prefix("*.").filter(|_| index > 0).unwrap_or(host);
            check_hostname(&format!("hosts[{index}]"), name)?;
        }
        if self.hosts.len() > 1 && self.cookie_domain().is_none() {
            let fix = "list hosts of one domain; others get sessions of their own without being listed";
            return Err(ConfigError::new(
                "hosts",
                "they have no domain in common, so no cookie reaches them all",
                fix,
            ));
        }
        Ok(())
    }

    /// The longest domain that all of several `hosts` are in.
    pub(crate) fn cookie_domain(&self) -> Option<String> {
        let hosts: Vec<_> = self.hosts.iter().map(|host| host.to_ascii_lowercase()).collect();
        let [first, _, ..] = &hosts[..] else { return None };
        let mut domains =
            std::iter::successors(Some(first.as_str()), |domain| Some(domain.split_once('.')?.1));
        let has_all =
            |domain: &&str| hosts.iter().all(|host| host == domain || host.ends_with(&format!(".{domain}")));
        domains.find(has_all).filter(|domain| domain.contains('.')).map(String::from)
    }

    /// Whether a host, in lower case, has the shared session.
    pub(crate) fn lists(&self, host: &str) -> bool {
        let parent = host.split_once('.').map(|(_, parent)| parent);
        self.hosts.iter().any(|listed| match listed.strip_prefix("*.") {
            Some(domain) => parent.is_some_and(|parent| parent.eq_ignore_ascii_case(domain)),
            None => listed.eq_ignore_ascii_case(host),
        })
    }

    /// The claims that a session must keep.
    pub(crate) fn needed_claims(&self) -> BTreeSet<&str> {
        let mut names: BTreeSet<_> = self.claim_headers.keys().map(String::as_str).chain(["sub"]).collect();
        if !self.allowed_groups.is_empty() {
            names.insert(&self.groups_claim);
        }
        if !self.allowed_email_domains.is_empty() || !self.allowed_emails.is_empty() {
            names.extend(["email", "email_verified"]);
        }
        names
    }

    pub(crate) fn admits(&self, claims: &Claims) -> bool {
        let is_unverified = claims::has_any(claims, "email_verified", &["false".into()]);
        let email = claims.get("email").and_then(|email| email.as_str()).filter(|_| !is_unverified);
        let domain = email.and_then(|email| Some(email.rsplit_once('@')?.1));
        let is_in = |list: &[String], text: Option<&str>| {
            text.is_some_and(|text| list.iter().any(|item| item.eq_ignore_ascii_case(text)))
        };
        [&self.allowed_groups, &self.allowed_email_domains, &self.allowed_emails]
            .iter()
            .all(|list| list.is_empty())
            || claims::has_any(claims, &self.groups_claim, &self.allowed_groups)
            || is_in(&self.allowed_email_domains, domain)
            || is_in(&self.allowed_emails, email)
    }
}

fn default_callback_path() -> String {
    "/oauth2/callback".into()
}

fn default_logout_path() -> String {
    "/oauth2/logout".into()
}

fn default_scopes() -> Vec<String> {
    vec!["email".into(), "profile".into()]
}

fn default_groups_claim() -> String {
    "groups".into()
}

fn default_claim_headers() -> BTreeMap<String, String> {
    [("sub", "X-Forwarded-User"), ("email", "X-Forwarded-Email")]
        .map(|(claim, name)| (claim.into(), name.into()))
        .into()
}

fn default_session_lifetime() -> GoDuration {
    GoDuration(Duration::from_hours(7 * 24))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn config(mut extra: Value) -> Config {
        extra["issuer"] = "https://id.test".into();
        extra["clientId"] = "app".into();
        extra["cookieSecretRef"] = json!({"name": "a", "key": "b"});
        serde_json::from_value(extra).unwrap()
    }

    #[test]
    fn the_cookie_has_the_longest_domain_that_all_hosts_are_in() {
        for (hosts, expected) in [
            (json!(["a.example.com"]), None),
            (json!(["a.example.com", "*.b.example.com"]), Some("example.com")),
            (json!(["Example.com", "a.example.com"]), Some("example.com")),
            (json!(["example.com", "anexample.com"]), None),
        ] {
            assert_eq!(config(json!({"hosts": hosts})).cookie_domain().as_deref(), expected);
        }
    }

    #[test]
    fn a_group_or_a_verified_address_admits() {
        let config = config(json!({"allowedGroups": ["staff"], "allowedEmailDomains": ["example.com"]}));
        for (claims, expected) in [
            (json!({"groups": ["guests", "staff"]}), true),
            (json!({"email": "ann@Example.com"}), true),
            (json!({"email": "ann@example.com", "email_verified": false}), false),
            (json!({"email": "ann@example.com", "email_verified": "false"}), false),
            (json!({"email": "example.com@other.test"}), false),
            (json!({"email": "ann@notexample.com", "groups": "staff,guests"}), false),
        ] {
            assert_eq!(config.admits(claims.as_object().unwrap()), expected, "{claims}");
        }
    }
}
