//! The TLS settings of one listener. A handshake asks for a client certificate only for the hosts whose plugins want one,
//! since browsers show a dialog when they are asked.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::crypto::ring::Ticketer;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{NoClientAuth, ResolvesServerCert};
use rustls::{DistinguishedName, RootCertStore, ServerConfig};
use tidegate_proto::SharedText;

use crate::handshake_signature::signature_methods;

/// When there are more configs than this, most are for authorities that have been replaced, and all are dropped.
const MAX_CONFIGS: usize = 1024;
/// With more authorities than this, their names may not fit a handshake, and the client is left to choose.
const MAX_HINTS: usize = 32;

pub(super) struct TlsConfigs {
    usual: Arc<ServerConfig>,
    /// Each has its own session tickets, so that no session which was never asked for a certificate is resumed here.
    by_client_authorities: Mutex<HashMap<Vec<SharedText>, Arc<ServerConfig>>>,
}

/// Takes any certificate or none. One host's rules may trust different authorities, so their plugins verify it.
#[derive(Debug)]
struct OptionalClientCertificate {
    hints: Vec<DistinguishedName>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl TlsConfigs {
    pub(super) fn new(resolver: Arc<dyn ResolvesServerCert>) -> io::Result<Self> {
        Ok(Self {
            usual: server_config(resolver, Arc::new(NoClientAuth))?,
            by_client_authorities: Mutex::default(),
        })
    }

    /// The config that asks for a certificate from these authorities or, without any, for none.
    pub(super) fn get(&self, client_authorities: Vec<SharedText>) -> io::Result<Arc<ServerConfig>> {
        if client_authorities.is_empty() {
            return Ok(self.usual.clone());
        }
        let mut configs = self.by_client_authorities.lock();
        if let Some(config) = configs.get(&client_authorities) {
            return Ok(config.clone());
        }
        let mut roots = RootCertStore::empty();
        for bundle in &client_authorities {
            roots.add_parsable_certificates(
                CertificateDer::pem_slice_iter(bundle.text().as_bytes()).flatten(),
            );
        }
        let verifier = OptionalClientCertificate {
            hints: if roots.len() <= MAX_HINTS { roots.subjects() } else { Vec::new() },
            algorithms: self.usual.crypto_provider().signature_verification_algorithms,
        };
        let config = server_config(self.usual.cert_resolver.clone(), Arc::new(verifier))?;
        if configs.len() >= MAX_CONFIGS {
            configs.clear();
        }
        configs.insert(client_authorities, config.clone());
        Ok(config)
    }
}

fn server_config(
    resolver: Arc<dyn ResolvesServerCert>,
    verifier: Arc<dyn ClientCertVerifier>,
) -> io::Result<Arc<ServerConfig>> {
    let provider =
        CryptoProvider::get_default().ok_or_else(|| io::Error::other("no cryptography is installed"))?;
    let mut config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(resolver);
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
    // Without tickets, only the last few hundred clients could resume, and all workers would share their cache.
    config.ticketer = Ticketer::new().map_err(io::Error::other)?;
    Ok(Arc::new(config))
}

impl ClientCertVerifier for OptionalClientCertificate {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        _certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    signature_methods!();
}
