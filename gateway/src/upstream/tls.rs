//! TLS towards apps.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, DEFAULT_VERSIONS, RootCertStore, version};
use tidegate_plugin::WeakCache;
use tidegate_proto::{BackendTls, Protocol, TlsClientOptions, Trust};
use tokio_rustls::TlsConnector;

use super::verifiers::{AnyCertificate, ListedNames};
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
        let roots = Arc::new(roots);
        let builder = ClientConfig::builder_with_provider(CryptoProvider::get_default()?.clone());
        let versions = if options.requires_tls13 { &[&version::TLS13] } else { DEFAULT_VERSIONS };
        let builder = builder.with_protocol_versions(versions).ok()?.with_root_certificates(roots.clone());
        let mut config = match &options.certificate {
            Some(pem) => {
                let key = PrivateKeyDer::from_pem_slice(pem.text().as_bytes()).ok()?;
                builder.with_client_auth_cert(certificates(pem.text()).collect(), key).ok()?
            }
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = !options.omits_sni;
        let algorithms = config.crypto_provider().signature_verification_algorithms;
        if *trust == Trust::Anyone {
            config.dangerous().set_certificate_verifier(Arc::new(AnyCertificate { algorithms }));
        } else if !options.subject_alt_names.is_empty() {
            let names = options.subject_alt_names.clone();
            config.dangerous().set_certificate_verifier(Arc::new(ListedNames { roots, names, algorithms }));
        }
        Some(Arc::new(config).into())
    }

    /// With an empty `server_name`, none is sent, and the certificate must name the address.
    pub(super) async fn handshake(
        &self,
        stream: CoalescedWriter,
        server_name: &str,
        address: IpAddr,
        protocol: Option<Protocol>,
    ) -> io::Result<Socket> {
        let name = match server_name {
            "" => ServerName::from(address),
            name => ServerName::try_from(name.to_owned()).map_err(io::Error::other)?,
        };
        let alpn = protocol.map(|protocol| if protocol == Protocol::H2c { "h2" } else { "http/1.1" });
        let connector =
            self.connector.as_ref().ok_or_else(|| io::Error::other("the TLS client cannot be built"))?;
        let stream = connector.with_alpn(Vec::from_iter(alpn.map(Vec::from))).connect(name, stream).await?;
        Ok(Socket::Tls(Box::new(stream.into())))
    }
}

fn certificates(pem: &str) -> impl Iterator<Item = CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten()
}
