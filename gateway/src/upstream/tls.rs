//! TLS towards apps.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use rustls::client::danger::{ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DEFAULT_VERSIONS, RootCertStore, version};
use tidegate_plugin::WeakCache;
use tidegate_proto::{BackendTls, Protocol, TlsClientOptions, Trust};
use tokio_rustls::TlsConnector;

use crate::handshake_signature::signature_methods;
use crate::http::{CoalescedWriter, Socket};

/// Rules with the same authorities and options share one client, so the authorities are parsed once.
#[derive(Default)]
pub(crate) struct TlsClients(WeakCache<(Trust, TlsClientOptions), TlsClient>);

pub(super) struct TlsClient {
    /// Tells its connections apart in the pool, so that no rule gets one that another rule has verified.
    pub(super) id: u64,
    /// `None` if the program has installed no cryptography, or the client certificate cannot be used.
    connector: Option<TlsConnector>,
}

/// Accepts any certificate whose key the server holds.
#[derive(Debug)]
struct AnyCertificate {
    algorithms: WebPkiSupportedAlgorithms,
}

impl TlsClients {
    pub(super) fn get(&self, BackendTls { trust, client, .. }: &BackendTls) -> Arc<TlsClient> {
        self.0.get_or_build((trust.clone(), client.clone()), || TlsClient {
            id: rand::random(),
            connector: TlsClient::connector(trust, client),
        })
    }
}

impl TlsClient {
    fn connector(trust: &Trust, options: &TlsClientOptions) -> Option<TlsConnector> {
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
        let versions = if options.requires_tls13 { &[&version::TLS13] } else { DEFAULT_VERSIONS };
        let builder = builder.with_protocol_versions(versions).ok()?.with_root_certificates(roots);
        let mut config = match &options.certificate {
            Some(pem) => {
                let key = PrivateKeyDer::from_pem_slice(pem.text().as_bytes()).ok()?;
                builder.with_client_auth_cert(certificates(pem.text()).collect(), key).ok()?
            }
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = !options.omits_sni;
        if *trust == Trust::Anyone {
            let algorithms = config.crypto_provider().signature_verification_algorithms;
            config.dangerous().set_certificate_verifier(Arc::new(AnyCertificate { algorithms }));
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
            self.connector.as_ref().ok_or_else(|| io::Error::other("the TLS client cannot be built"))?;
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

    signature_methods!();
}
