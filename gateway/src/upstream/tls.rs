//! TLS towards apps.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tidegate_plugin::WeakCache;
use tidegate_proto::{Protocol, Trust};
use tokio_rustls::TlsConnector;

use crate::http::{CoalescedWriter, Socket};

/// Rules that trust the same authorities share one client, so the authorities are parsed once.
#[derive(Default)]
pub(crate) struct TlsClients(WeakCache<Trust, TlsClient>);

pub(super) struct TlsClient {
    /// Tells its connections apart in the pool, so that no rule gets one that another rule has verified.
    pub(super) id: u64,
    /// `None` if the program has installed no cryptography.
    connector: Option<TlsConnector>,
}

/// Accepts any certificate whose key the server holds.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl TlsClients {
    pub(super) fn trusting(&self, trust: &Trust) -> Arc<TlsClient> {
        self.0.get_or_build(trust.clone(), || TlsClient {
            id: rand::random(),
            connector: TlsClient::connector(trust),
        })
    }
}

impl TlsClient {
    fn connector(trust: &Trust) -> Option<TlsConnector> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match trust {
            Trust::Anyone => Vec::new(),
            Trust::System => rustls_native_certs::load_native_certs().certs,
            Trust::Only(pem) => certificates(pem).collect(),
            Trust::Bundles(bundles) => {
                bundles.iter().flat_map(|bundle| certificates(bundle.text())).collect()
            }
        });
        let builder = ClientConfig::builder_with_provider(CryptoProvider::get_default()?.clone());
        let builder = builder.with_safe_default_protocol_versions().ok()?;
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        if *trust == Trust::Anyone {
            let algorithms = config.crypto_provider().signature_verification_algorithms;
            config.dangerous().set_certificate_verifier(Arc::new(AnyCertificate(algorithms)));
        }
        Some(Arc::new(config).into())
    }

    /// With an empty `server_name`, none is sent, and the certificate must name the address.
    pub(super) async fn handshake(
        &self,
        stream: CoalescedWriter,
        server_name: &str,
        address: IpAddr,
        protocol: Protocol,
    ) -> io::Result<Socket> {
        let name = match server_name {
            "" => ServerName::from(address),
            name => ServerName::try_from(name.to_owned()).map_err(io::Error::other)?,
        };
        let alpn = if protocol == Protocol::H2c { "h2" } else { "http/1.1" };
        let connector =
            self.connector.as_ref().ok_or_else(|| io::Error::other("no cryptography is installed"))?;
        let stream = connector.with_alpn(vec![alpn.into()]).connect(name, stream).await?;
        Ok(Socket::Tls(Box::new(stream.into())))
    }
}

fn certificates(pem: &str) -> impl Iterator<Item = CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten()
}

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
