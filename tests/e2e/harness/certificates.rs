//! Test certificates, and TLS clients and servers that use them. The cluster tests use these too.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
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

/// A certificate authority of one test.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Staff CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn config_map(&self, name: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"ca.crt": self.pem()}})
    }

    pub fn issue(&self, params: &CertificateParams) -> Certificate {
        let key = KeyPair::generate().unwrap();
        Certificate { pem: params.signed_by(&key, &self.0).unwrap().pem(), key: key.serialize_pem() }
    }

    /// A server that accepts only the clients whose certificates this has issued.
    pub fn acceptor(&self, server: &Certificate) -> TlsAcceptor {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build().unwrap();
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let config = builder
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![server.der()], server.private_key());
        Arc::new(config.unwrap()).into()
    }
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
        self.connector_as(None, protocol)
    }

    /// The same with a certificate of its own.
    pub fn connector_as(&self, client: Option<&Self>, protocol: &str) -> TlsConnector {
        let mut roots = RootCertStore::empty();
        roots.add(self.der()).unwrap();
        let builder =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let builder = builder.with_root_certificates(roots);
        let mut config = match client {
            Some(client) => builder.with_client_auth_cert(vec![client.der()], client.private_key()).unwrap(),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config).into()
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        let key = self.private_key();
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        Arc::new(builder.with_no_client_auth().with_single_cert(vec![self.der()], key).unwrap()).into()
    }

    fn private_key(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap()
    }

    fn der(&self) -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(self.pem.as_bytes()).unwrap()
    }
}

#[expect(deprecated, reason = "it is the provider that the product is built with")]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
