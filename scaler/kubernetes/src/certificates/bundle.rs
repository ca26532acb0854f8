//! This pod's certificate, as the TLS configurations that use it. Its key never leaves the process.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::{CertificateAuthority, Error};

const WEBHOOK_SERVICE: &str = "tidegate-webhook";
/// Scalers connect to one another by IP address, so all their certificates have this one name to verify.
const PEER_NAME: &str = "scaler.tidegate.internal";

/// The TLS configurations that are derived from one version of the authority.
pub struct Bundle {
    /// The authority's certificate, for the API server to trust.
    pub authority_pem: String,
    /// For the webhook. It asks for no client certificate, because the API server presents none.
    pub webhook_server: Arc<ServerConfig>,
    /// For the peer port. It accepts only clients with a certificate from the same authority.
    pub peer_server: Arc<ServerConfig>,
    /// For connecting to another scaler.
    pub peer_client: Arc<ClientConfig>,
    /// The name to expect of that scaler.
    pub peer_name: ServerName<'static>,
}

impl Bundle {
    pub(crate) fn issue(authority: &CertificateAuthority, namespace: &str) -> Result<Self, Error> {
        let (certificate, key) =
            authority.sign(vec![format!("{WEBHOOK_SERVICE}.{namespace}.svc"), PEER_NAME.into()])?;
        let chain = vec![certificate];
        let mut roots = RootCertStore::empty();
        roots.add(authority.der.clone())?;
        let roots = Arc::new(roots);
        let scalers_only = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider()).build()?;
        let server = || ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let client = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        Ok(Self {
            authority_pem: authority.pem.clone(),
            webhook_server: server()?
                .with_no_client_auth()
                .with_single_cert(chain.clone(), key.clone_key())?
                .into(),
            peer_server: server()?
                .with_client_cert_verifier(scalers_only)
                .with_single_cert(chain.clone(), key.clone_key())?
                .into(),
            peer_client: client.with_root_certificates(roots).with_client_auth_cert(chain, key)?.into(),
            peer_name: PEER_NAME.try_into().map_err(|_| rustls::Error::UnsupportedNameType)?,
        })
    }
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is the provider that kube is built with"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;

    async fn admits(server: &Bundle, client: Arc<ClientConfig>) -> bool {
        let (near, far) = tokio::io::duplex(1 << 16);
        let (accepted, connected) = tokio::join!(
            TlsAcceptor::from(server.peer_server.clone()).accept(far),
            TlsConnector::from(client).connect(server.peer_name.clone(), near),
        );
        accepted.is_ok() && connected.is_ok()
    }

    #[tokio::test]
    async fn scalers_trust_one_another_across_a_renewal() {
        let authority = CertificateAuthority::generate(Timestamp::now()).unwrap();
        let before = Bundle::issue(&authority, "system").unwrap();
        let after = Bundle::issue(&authority.renew(Timestamp::now()).unwrap(), "system").unwrap();
        assert!(admits(&before, after.peer_client.clone()).await);
        assert!(admits(&after, before.peer_client.clone()).await);
    }

    #[tokio::test]
    async fn a_caller_without_our_certificate_is_refused() {
        let [ours, foreign] = [(); 2].map(|()| CertificateAuthority::generate(Timestamp::now()).unwrap());
        let server = Bundle::issue(&ours, "system").unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(ours.der.clone()).unwrap();
        let caller =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let caller = caller.with_root_certificates(roots);
        let (certificate, key) = foreign.sign(vec![PEER_NAME.into()]).unwrap();
        assert!(!admits(&server, caller.clone().with_no_client_auth().into()).await);
        assert!(!admits(&server, caller.with_client_auth_cert(vec![certificate], key).unwrap().into()).await);
    }
}
