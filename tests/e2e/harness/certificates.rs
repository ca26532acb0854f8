//! Test certificates, and TLS clients and servers that use them. The cluster tests use these too.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// A self-signed certificate. A client that trusts only this one can tell which certificate a server presents.
#[derive(Clone)]
pub struct Certificate {
    pub pem: String,
    pub key: String,
}

impl Certificate {
    pub fn new(names: &[&str]) -> Self {
        let generated =
            rcgen::generate_simple_self_signed(Vec::from_iter(names.iter().map(ToString::to_string)))
                .unwrap();
        Self { pem: generated.cert.pem(), key: generated.signing_key.serialize_pem() }
    }

    pub fn secret(&self, name: &str) -> Value {
        let data = json!({"tls.crt": self.pem, "tls.key": self.key});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
    }

    /// Fails unless the server presents this certificate for `name`.
    pub async fn connect(
        &self,
        address: SocketAddr,
        name: &str,
        protocol: &str,
    ) -> io::Result<TlsStream<TcpStream>> {
        let stream = TcpStream::connect(address).await?;
        self.connector(protocol).connect(name.to_owned().try_into().unwrap(), stream).await
    }

    /// A client that trusts only this certificate, and resumes its sessions.
    pub fn connector(&self, protocol: &str) -> TlsConnector {
        let mut roots = RootCertStore::empty();
        roots.add(self.der()).unwrap();
        let builder =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config).into()
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap();
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        Arc::new(builder.with_no_client_auth().with_single_cert(vec![self.der()], key).unwrap()).into()
    }

    fn der(&self) -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(self.pem.as_bytes()).unwrap()
    }
}

#[expect(deprecated, reason = "it is the provider that the product is built with")]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
