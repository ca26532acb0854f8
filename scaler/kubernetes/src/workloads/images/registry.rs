//! Asking a registry what a tag stands for.

use std::time::Duration;

use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tidegate_api::DeploymentSettings;

use super::Keychain;

/// How much of a registry's own words goes into a condition.
const MOST_QUOTED: usize = 300;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("it is not an image name: {0}")]
    Name(#[from] oci_client::ParseError),
    #[error("the registry refuses access{0}; check the image's name and the imagePullSecrets")]
    Denied(String),
    #[error("{0}; check the image's name and tag")]
    Answer(String),
    #[error(
        "{0}; for a private registry see the settings registry-ca-certificates, registries-using-plain-http \
         and registries-skipping-tag-resolving"
    )]
    Connection(String),
    #[error("the registry gave no answer within {0:?}")]
    Timeout(Duration),
    #[error("no HTTP client can be made: Tidegate's image needs the system's CA certificates")]
    NoClient,
}

/// The image by digest.
pub(super) async fn digest(
    image: &str,
    keychain: &Keychain,
    settings: &DeploymentSettings,
) -> Result<String, Error> {
    let image: Reference = image.parse()?;
    let mut credentials = keychain.matching(&image);
    let denied = match (&keychain.absent[..], &credentials[..]) {
        ([absent, ..], _) => format!(", and the pull secret {absent:?} does not exist"),
        ([], []) => format!(", and no pull secret is for {}", image.registry()),
        _ => String::new(),
    };
    credentials.push(RegistryAuth::Anonymous);
    for auth in &credentials {
        match client(settings).await?.fetch_manifest_digest(&image, auth).await {
            Ok(digest) => {
                let pinned = format!("{}/{}@{digest}", image.resolve_registry(), image.repository());
                return match pinned.parse::<Reference>() {
                    Ok(_) => Ok(pinned),
                    Err(_) => Err(Error::Answer("the registry's digest is malformed".into())),
                };
            }
            Err(
                OciDistributionError::UnauthorizedError { .. }
                | OciDistributionError::AuthenticationFailure(_),
            ) => {}
            Err(error @ OciDistributionError::RequestError(_)) => {
                return Err(Error::Connection(quote(&error)));
            }
            Err(error) => return Err(Error::Answer(quote(&error))),
        }
    }
    Err(Error::Denied(denied))
}

/// A client remembers credentials by registry, so none is ever shared between lookups.
async fn client(settings: &DeploymentSettings) -> Result<Client, Error> {
    let authorities = CertificateDer::pem_slice_iter(settings.registry_ca_certificates.as_bytes()).flatten();
    let config = ClientConfig {
        protocol: ClientProtocol::HttpsExcept(settings.registries_using_plain_http.iter().cloned().collect()),
        extra_root_certificates: authorities
            .map(|der| Certificate { encoding: CertificateEncoding::Der, data: der.to_vec() })
            .collect(),
        user_agent: concat!("tidegate/", env!("CARGO_PKG_VERSION")),
        ..ClientConfig::default()
    };
    // It reads the system's certificates from disk, and panics if there are none.
    let made = tokio::task::spawn_blocking(|| Client::try_from(config)).await;
    made.ok().and_then(Result::ok).ok_or(Error::NoClient)
}

/// The error and its root cause, on one line.
fn quote(error: &dyn std::error::Error) -> String {
    let root = std::iter::successors(error.source(), |cause| cause.source()).last();
    let text = root.map_or_else(|| error.to_string(), |root| format!("{error}: {root}"));
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MOST_QUOTED).collect()
}
