//! The checks of an app's certificate that differ from the usual one, by the server's name.

use std::sync::Arc;

use rustls::client::danger::{ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, RootCertStore};
use tidegate_proto::SubjectAltName;
use webpki::EndEntityCert;

use crate::handshake_signature::signature_methods;

/// Accepts any certificate whose key the server holds.
#[derive(Debug)]
pub(super) struct AnyCertificate {
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

/// Accepts a certificate that one of `roots` has signed, and that has one of `names`.
#[derive(Debug)]
pub(super) struct ListedNames {
    pub(super) roots: Arc<RootCertStore>,
    pub(super) names: Vec<SubjectAltName>,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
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

impl ServerCertVerifier for ListedNames {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        )?;
        let entity = EndEntityCert::try_from(certificate).map_err(|_| CertificateError::BadEncoding)?;
        let has = |name: &SubjectAltName| match name {
            SubjectAltName::Dns(host) => match ServerName::try_from(host.as_str()) {
                Ok(host) => verify_server_name(&parsed, &host).is_ok(),
                // A wildcard is no server's name, and matches only the same wildcard.
                Err(_) => entity.valid_dns_names().any(|listed| listed == host),
            },
            SubjectAltName::Uri(uri) => entity.valid_uri_names().any(|listed| listed == uri),
            _ => false,
        };
        if self.names.iter().any(has) {
            Ok(ServerCertVerified::assertion())
        } else {
            Err(CertificateError::NotValidForName.into())
        }
    }

    signature_methods!();
}
