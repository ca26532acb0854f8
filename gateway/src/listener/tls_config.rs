//! The TLS settings of one listener. A handshake asks for a client certificate only for the hosts whose plugins or
//! Gateway want one, since browsers show a dialog when they are asked.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::crypto::ring::Ticketer;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{NoClientAuth, ResolvesServerCert, WebPkiClientVerifier};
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
    others: Mutex<HashMap<Purpose, Arc<ServerConfig>>>,
}

/// What a handshake is for. The texts are the authorities of client certificates.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Purpose {
    Https,
    /// The client is asked for a certificate, and may have none.
    HttpsWithAnyCertificate(Vec<SharedText>),
    HttpsWithValidCertificate(Vec<SharedText>),
    /// No application protocol is negotiated, since the gateway does not know which the app speaks.
    Tcp,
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
            usual: server_config(resolver, Arc::new(NoClientAuth), &Purpose::Https)?,
            others: Mutex::default(),
        })
    }

    pub(super) fn get(&self, purpose: Purpose) -> io::Result<Arc<ServerConfig>> {
        if purpose == Purpose::Https {
            return Ok(self.usual.clone());
        }
        let mut configs = self.others.lock();
        if let Some(config) = configs.get(&purpose) {
            return Ok(config.clone());
        }
        let config = server_config(self.usual.cert_resolver.clone(), self.verifier(&purpose)?, &purpose)?;
        if configs.len() >= MAX_CONFIGS {
            configs.clear();
        }
        configs.insert(purpose, config.clone());
        Ok(config)
    }

    fn verifier(&self, purpose: &Purpose) -> io::Result<Arc<dyn ClientCertVerifier>> {
        let provider = self.usual.crypto_provider();
        match purpose {
            Purpose::Https | Purpose::Tcp => Ok(Arc::new(NoClientAuth)),
            Purpose::HttpsWithAnyCertificate(authorities) => {
                let algorithms = provider.signature_verification_algorithms;
                Ok(Arc::new(OptionalClientCertificate { hints: hints(&roots(authorities)), algorithms }))
            }
            Purpose::HttpsWithValidCertificate(authorities) => {
                let roots = Arc::new(roots(authorities));
                let builder = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
                // With no authority this fails, and so does every handshake.
                let verifier =
                    builder.clear_root_hint_subjects().add_root_hint_subjects(hints(&roots)).build();
                verifier.map_err(|error| io::Error::other(rustls::Error::General(error.to_string())))
            }
        }
    }
}

fn roots(authorities: &[SharedText]) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    for bundle in authorities {
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle.text().as_bytes()).flatten());
    }
    roots
}

fn hints(roots: &RootCertStore) -> Vec<DistinguishedName> {
    if roots.len() <= MAX_HINTS { roots.subjects() } else { Vec::new() }
}

fn server_config(
    resolver: Arc<dyn ResolvesServerCert>,
    verifier: Arc<dyn ClientCertVerifier>,
    purpose: &Purpose,
) -> io::Result<Arc<ServerConfig>> {
    let provider =
        CryptoProvider::get_default().ok_or_else(|| io::Error::other("no cryptography is installed"))?;
    let mut config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(resolver);
    if *purpose != Purpose::Tcp {
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
    }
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
