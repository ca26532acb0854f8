//! Asks a registry for the digest of a tag.

use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tidegate_api::DeploymentSettings;

use super::credentials::Keychain;
use super::error::{Error, is_overloaded, quote};
use super::token;

const USER_AGENT: &str = concat!("tidegate/", env!("CARGO_PKG_VERSION"));

/// Resolves an image to its digest. It tries each matching pull secret, and then no credentials. The error says why
/// each attempt failed.
pub(super) async fn digest(
    image: &str,
    keychain: &Keychain,
    settings: &DeploymentSettings,
) -> Result<String, String> {
    let lookup = Lookup::begin(image, settings).await.map_err(|error| error.to_string())?;
    let mut failures = Vec::new();
    for entry in keychain.matching(&lookup.image) {
        match lookup.try_with(&entry.auth).await {
            Ok(pinned) => return Ok(pinned),
            Err(error) => failures.push(format!("with the pull secret {:?}, {error}", entry.secret)),
        }
    }
    let anonymous = match lookup.try_with(&RegistryAuth::Anonymous).await {
        Ok(pinned) => return Ok(pinned),
        Err(error) => error,
    };
    // A private registry always refuses an anonymous request. If pull secrets were tried, that refusal adds nothing
    // and is left out.
    let is_denied = matches!(anonymous, Error::Denied);
    if failures.is_empty() && is_denied {
        failures.push(format!("{anonymous}; no pull secret is for {}", lookup.image.registry()));
    } else if failures.is_empty() {
        failures.push(anonymous.to_string());
    } else if !is_denied {
        failures.push(format!("with no pull secret, {anonymous}"));
    }
    failures.extend(keychain.absent.iter().map(|name| format!("the pull secret {name:?} does not exist")));
    Err(failures.join("; "))
}

/// What the attempts for one image share.
struct Lookup<'a> {
    image: Reference,
    settings: &'a DeploymentSettings,
    http: reqwest::Client,
    token_endpoint: Option<reqwest::Url>,
}

impl<'a> Lookup<'a> {
    async fn begin(image: &str, settings: &'a DeploymentSettings) -> Result<Self, Error> {
        let image: Reference = image.parse()?;
        let is_plain = settings.registries_using_plain_http.contains(image.resolve_registry());
        let http = http_client(settings).await?;
        let token_endpoint = token::endpoint(&http, if is_plain { "http" } else { "https" }, &image).await?;
        Ok(Self { image, settings, http, token_endpoint })
    }

    async fn try_with(&self, credential: &RegistryAuth) -> Result<String, Error> {
        let auth = match &self.token_endpoint {
            Some(endpoint) => token::fetch(&self.http, endpoint, credential).await?,
            None => credential.clone(),
        };
        if !token::is_sendable(&auth) {
            return Err(Error::MalformedToken);
        }
        let client = oci_client(self.settings).await?;
        let digest = client.fetch_manifest_digest(&self.image, &auth).await.map_err(classify)?;
        let pinned = format!("{}/{}@{digest}", self.image.resolve_registry(), self.image.repository());
        match pinned.parse::<Reference>() {
            Ok(_) => Ok(pinned),
            Err(_) => Err(Error::Answer("the registry's digest is malformed".into())),
        }
    }
}

fn classify(error: OciDistributionError) -> Error {
    let has_code = |code: OciErrorCode| {
        matches!(&error, OciDistributionError::RegistryError { envelope, .. }
            if envelope.errors.iter().any(|listed| listed.code == code))
    };
    match &error {
        OciDistributionError::UnauthorizedError { .. }
        | OciDistributionError::ServerError { code: 403, .. } => Error::Denied,
        _ if has_code(OciErrorCode::Denied) || has_code(OciErrorCode::Unauthorized) => Error::Denied,
        _ if has_code(OciErrorCode::Toomanyrequests) => Error::Unavailable(quote(&error)),
        OciDistributionError::ServerError { code, .. } if is_overloaded(*code) => {
            Error::Unavailable(quote(&error))
        }
        OciDistributionError::RequestError(_) => Error::Connection(quote(&error)),
        _ => Error::Answer(quote(&error)),
    }
}

/// Creates a client for one attempt. A client caches credentials by registry, so a shared one would reuse another
/// attempt's.
async fn oci_client(settings: &DeploymentSettings) -> Result<Client, Error> {
    let config = ClientConfig {
        protocol: ClientProtocol::HttpsExcept(settings.registries_using_plain_http.iter().cloned().collect()),
        extra_root_certificates: authorities(settings)
            .map(|der| Certificate { encoding: CertificateEncoding::Der, data: der.to_vec() })
            .collect(),
        user_agent: USER_AGENT,
        ..ClientConfig::default()
    };
    // Creating the client reads the system's certificates from disk, and panics if there are none.
    let made = tokio::task::spawn_blocking(|| Client::try_from(config)).await;
    made.ok().and_then(Result::ok).ok_or(Error::NoClient)
}

async fn http_client(settings: &DeploymentSettings) -> Result<reqwest::Client, Error> {
    let roots = authorities(settings).filter_map(|der| reqwest::Certificate::from_der(&der).ok());
    let builder = reqwest::Client::builder().user_agent(USER_AGENT).tls_certs_merge(roots);
    // Building the client reads the system's certificates from disk, which blocks.
    let made = tokio::task::spawn_blocking(|| builder.build()).await;
    made.ok().and_then(Result::ok).ok_or(Error::NoClient)
}

fn authorities(settings: &DeploymentSettings) -> impl Iterator<Item = CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(settings.registry_ca_certificates.as_bytes()).flatten()
}
