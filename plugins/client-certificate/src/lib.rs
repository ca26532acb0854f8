//! The `client-certificate` plugin, which admits clients by their TLS certificates.

mod authorities;
mod name;

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::config::{SecretKeyRef, check_url};
use tidegate_plugin::{
    BuildContext, Bytes, ClientCertificates, ConfigError, Context, Decision, HeadUse, HeaderName,
    HeaderValue, Headers, Phase, Plugin, PluginType, Refusal, RequestHeader, RequestState, ReservedHeaders,
    SharedText, StatusCode, WeakCache, variables,
};
use tidegate_proto::{LazyPattern, Pattern, SharedId};

use crate::authorities::{Authorities, Fault};

const NO_CERTIFICATE: Refusal =
    Refusal::new(StatusCode::BAD_REQUEST, "NoClientCertificate", "This app needs a client certificate.");
const BAD_CERTIFICATE: Refusal =
    Refusal::new(StatusCode::BAD_REQUEST, "BadClientCertificate", "Your client certificate is not accepted.");
/// The headers that the app gets, with ingress-nginx's names.
const VERIFY: HeaderName = HeaderName::from_static("ssl-client-verify");
const SUBJECT: HeaderName = HeaderName::from_static("ssl-client-subject-dn");
const ISSUER: HeaderName = HeaderName::from_static("ssl-client-issuer-dn");
const CERTIFICATE: HeaderName = HeaderName::from_static("ssl-client-cert");
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');

/// Admits the clients that show a certificate from certain authorities, and answers the others with 400. The app gets
/// `ssl-client-verify`, `ssl-client-subject-dn` and `ssl-client-issuer-dn`. TLS must end at the gateway.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// The certificates of the authorities, as PEM.
    pub ca_ref: SecretKeyRef,
    /// Their revocation lists, as PEM.
    pub crl_ref: Option<SecretKeyRef>,
    /// Who is admitted beside the clients with a valid certificate.
    #[serde(default)]
    pub mode: Mode,
    /// How many intermediate certificates a client's chain may have.
    #[serde(default = "default_depth")]
    pub depth: u8,
    /// A regular expression that must match within the subject, such as `CN=(ann|bob)(,|$)`. Otherwise the client gets
    /// a 403.
    pub subject_pattern: Option<String>,
    /// The URL to which a client without a valid certificate is redirected.
    pub error_url: Option<String>,
    /// Whether the app also gets the certificate, as percent-encoded PEM in `ssl-client-cert`.
    #[serde(default)]
    pub forward_certificate: bool,
}

/// Who is admitted beside the clients with a valid certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[non_exhaustive]
pub enum Mode {
    /// Nobody.
    #[default]
    Required,
    /// Clients with no certificate.
    Optional,
    /// Those, and clients whose certificate is from an unknown authority.
    OptionalAnyAuthority,
}

/// The plugin type `client-certificate`.
#[derive(Default)]
#[non_exhaustive]
pub struct ClientCertificateType {
    authorities: WeakCache<AuthoritiesKey, Authorities>,
}

/// The bundle, the revocation lists and the depth.
type AuthoritiesKey = (SharedId, Option<SharedId>, u8);

struct ClientCertificate {
    config: Config,
    bundle: SharedText,
    key: AuthoritiesKey,
    authorities: Arc<Authorities>,
    subject_pattern: Option<LazyPattern>,
    kept_from_app: ReservedHeaders,
}

/// The outcomes for one connection's chain, so that its signatures are checked once.
#[derive(Clone, Default)]
struct Outcomes(HashMap<AuthoritiesKey, Result<(), Fault>>);

impl PluginType for ClientCertificateType {
    const NAME: &str = "client-certificate";
    const PHASE: Phase = Phase::Authentication;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        if let Some(Err(error)) = config.subject_pattern.as_deref().map(Pattern::measure) {
            return Err(ConfigError::new(
                "subjectPattern",
                error.to_string(),
                "use a simpler regular expression",
            ));
        }
        if let Some(url) = &config.error_url {
            check_url("errorUrl", url)?;
        }
        config.ca_ref.validate("caRef")
    }

    fn secrets(&self, config: &Config) -> Vec<SecretKeyRef> {
        [&config.ca_ref].into_iter().chain(&config.crl_ref).cloned().collect()
    }

    fn validate_secret(&self, config: &Config, secret: &SecretKeyRef, pem: &str) -> Result<(), ConfigError> {
        let lacks = |field, what| {
            let cause = format!("the key {} of Secret {} has no usable {what}", secret.key, secret.name);
            Err(ConfigError::new(field, cause, "put one there, as PEM"))
        };
        if *secret == config.ca_ref && authorities::certificates(pem).is_empty() {
            return lacks("caRef", "certificate");
        }
        if Some(secret) == config.crl_ref.as_ref() && authorities::revocation_lists(pem).is_none() {
            return lacks("crlRef", "revocation list");
        }
        Ok(())
    }

    fn build(&self, config: Config, context: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        let bundle = context.secret(&config.ca_ref)?.clone();
        let lists = config.crl_ref.as_ref().map(|secret| context.secret(secret)).transpose()?;
        let key = (bundle.id().clone(), lists.map(|lists| lists.id().clone()), config.depth);
        let parse = || Authorities::new(bundle.text(), lists.map(SharedText::text), config.depth);
        Ok(Box::new(ClientCertificate {
            authorities: self.authorities.get_or_build(key.clone(), parse),
            subject_pattern: config.subject_pattern.as_deref().map(LazyPattern::new),
            kept_from_app: [VERIFY, SUBJECT, ISSUER, CERTIFICATE].into_iter().collect(),
            config,
            bundle,
            key,
        }))
    }
}

impl Plugin for ClientCertificate {
    fn decide(&self, request: &RequestHeader, state: &mut RequestState) -> Decision {
        let refusal = match self.identify(state) {
            Ok(headers) => {
                let value_of =
                    |wanted| headers.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value);
                if let Some(subject) = value_of(SUBJECT)
                    && value_of(VERIFY).is_some_and(|verdict| verdict == "SUCCESS")
                {
                    state.set_user(subject);
                }
                state.set_auth_headers(headers);
                return Decision::Continue;
            }
            Err(refusal) => refusal,
        };
        match self.config.error_url.as_ref().filter(|_| refusal.status == StatusCode::BAD_REQUEST) {
            Some(url) => Decision::redirect(
                request,
                StatusCode::FOUND,
                &variables::expand(url, request, &state.context.origin),
            ),
            None => Decision::Refuse(refusal),
        }
    }

    fn on_forward(&self, request: &mut RequestHeader, _context: &Context) {
        self.kept_from_app.remove_from(request);
    }

    fn client_authorities(&self) -> Vec<SharedText> {
        vec![self.bundle.clone()]
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::read_only().with_request_edits(None)
    }
}

impl ClientCertificate {
    /// The headers that describe an admitted client.
    fn identify(&self, state: &RequestState) -> Result<Headers, Refusal> {
        let certificates = state.extensions.get::<ClientCertificates>();
        // The connection was opened for another host. A browser answers a 421 with a new handshake, which will ask.
        if certificates.is_none() && state.context.origin.secure && self.config.mode == Mode::Required {
            return Err(Refusal::MISDIRECTED);
        }
        let leaf = certificates.and_then(|certificates| certificates.chain.first());
        let verdict =
            match (certificates.filter(|_| leaf.is_some()).map(|all| self.verify(all)), self.config.mode) {
                (None, Mode::Required) => return Err(NO_CERTIFICATE),
                (None, _) => "NONE",
                (Some(Ok(())), _) => "SUCCESS",
                (Some(Err(Fault::UnknownAuthority)), Mode::OptionalAnyAuthority) => {
                    "FAILED:unable to verify the first certificate"
                }
                (Some(Err(_)), _) => return Err(BAD_CERTIFICATE),
            };
        let (subject, issuer) = leaf
            .map_or(Some(Default::default()), |leaf| name::subject_and_issuer(leaf))
            .ok_or(BAD_CERTIFICATE)?;
        if let Some(pattern) = &self.subject_pattern
            && !pattern.get().is_some_and(|pattern| pattern.is_match(subject.as_bytes()))
        {
            return Err(Refusal::FORBIDDEN);
        }
        let pem = leaf.filter(|_| self.config.forward_certificate).map(escaped_pem).unwrap_or_default();
        // The empty ones are listed too, so that an auth server which is asked later cannot get them from the client.
        let headers = [(VERIFY, verdict.into()), (SUBJECT, subject), (ISSUER, issuer), (CERTIFICATE, pem)];
        headers
            .into_iter()
            .map(|(name, text)| Ok((name, HeaderValue::try_from(text).map_err(|_| BAD_CERTIFICATE)?)))
            .collect()
    }

    fn verify(&self, certificates: &ClientCertificates) -> Result<(), Fault> {
        certificates.with_cache(|cache| {
            let outcomes = &mut cache.get_or_insert_default::<Outcomes>().0;
            *outcomes.entry(self.key.clone()).or_insert_with(|| self.authorities.verify(&certificates.chain))
        })
    }
}

fn escaped_pem(der: &Bytes) -> String {
    // PEM has 64 characters, and so 48 bytes, on each line.
    let lines: String = der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    let pem = format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n");
    utf8_percent_encode(&pem, ESCAPED).to_string()
}

fn default_depth() -> u8 {
    1
}
