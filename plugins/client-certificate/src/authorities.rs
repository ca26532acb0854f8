//! Verifies a client's chain.

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, TrustAnchor, UnixTime};
use tidegate_plugin::Bytes;
use webpki::{
    CertRevocationList, EndEntityCert, KeyUsage, OwnedCertRevocationList, RevocationOptionsBuilder,
    UnknownStatusPolicy, VerifiedPath,
};
use x509_parser::certificate::X509Certificate;
use x509_parser::parse_x509_certificate;
use x509_parser::x509::X509Version;

/// Those whom one plugin trusts.
pub(crate) struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    anchors: Vec<TrustAnchor<'static>>,
    /// `None` if they were given but cannot be read, so that nobody can be admitted.
    revocation_lists: Option<Vec<CertRevocationList<'static>>>,
    max_intermediates: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    UnknownAuthority,
    /// It has expired, is revoked, is for another use, or is malformed.
    Invalid,
}

/// The certificates in `pem` that can be authorities.
pub(crate) fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    let all = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten();
    all.filter(|der| webpki::anchor_from_trusted_cert(der).is_ok()).collect()
}

/// `None` unless `pem` has some, and all can be read.
pub(crate) fn revocation_lists(pem: &str) -> Option<Vec<CertRevocationList<'static>>> {
    let all = CertificateRevocationListDer::pem_slice_iter(pem.as_bytes());
    let parsed = all.map(|der| Some(OwnedCertRevocationList::from_der(&der.ok()?).ok()?.into()));
    parsed.collect::<Option<Vec<_>>>().filter(|lists| !lists.is_empty())
}

impl Authorities {
    pub fn new(bundle: &str, lists: Option<&str>, max_intermediates: u8) -> Self {
        let certificates = certificates(bundle);
        let anchors = certificates.iter().flat_map(webpki::anchor_from_trusted_cert);
        Self {
            anchors: anchors.map(|anchor| anchor.to_owned()).collect(),
            certificates,
            revocation_lists: lists.map_or(Some(Vec::new()), revocation_lists),
            max_intermediates: max_intermediates.into(),
        }
    }

    pub fn verify(&self, chain: &[Bytes]) -> Result<(), Fault> {
        let chain: Vec<_> = chain.iter().map(|der| CertificateDer::from(&der[..])).collect();
        let (leaf, intermediates) = chain.split_first().ok_or(Fault::Invalid)?;
        let lists: Vec<_> = self.revocation_lists.as_ref().ok_or(Fault::Invalid)?.iter().collect();
        let (_, parsed) = parse_x509_certificate(leaf).map_err(|_| Fault::Invalid)?;
        if parsed.version() == X509Version::V1 {
            return self.verify_version_1(&parsed, &lists);
        }
        let check_depth = |path: &VerifiedPath| {
            let is_short = path.intermediate_certificates().count() <= self.max_intermediates;
            if is_short { Ok(()) } else { Err(webpki::Error::MaximumPathDepthExceeded) }
        };
        // An authority that has no list has revoked nothing.
        let revocation = RevocationOptionsBuilder::new(&lists).ok();
        let revocation =
            revocation.map(|options| options.with_status_policy(UnknownStatusPolicy::Allow).build());
        let algorithms =
            CryptoProvider::get_default().ok_or(Fault::Invalid)?.signature_verification_algorithms.all;
        let leaf = EndEntityCert::try_from(leaf).map_err(|_| Fault::Invalid)?;
        let (now, usage) = (UnixTime::now(), KeyUsage::client_auth());
        match leaf.verify_for_usage(
            algorithms,
            &self.anchors,
            intermediates,
            now,
            usage,
            revocation,
            Some(&check_depth),
        ) {
            Ok(_) => Ok(()),
            // OpenSSL marks each certificate that signs itself as an authority's.
            Err(webpki::Error::UnknownIssuer | webpki::Error::CaUsedAsEndEntity) => {
                Err(Fault::UnknownAuthority)
            }
            Err(_) => Err(Fault::Invalid),
        }
    }

    /// `openssl x509 -req` makes this version up to OpenSSL 3.0, and webpki refuses it. It has no extensions to check,
    /// and is accepted only straight from one of the authorities.
    fn verify_version_1(&self, leaf: &X509Certificate, lists: &[&CertRevocationList]) -> Result<(), Fault> {
        let mut authorities = self.certificates.iter().flat_map(|der| parse_x509_certificate(der));
        let has_signed = |(_, authority): (_, X509Certificate)| {
            authority.subject().as_raw() == leaf.issuer().as_raw()
                && leaf.verify_signature(Some(authority.public_key())).is_ok()
        };
        if !authorities.any(has_signed) {
            return Err(Fault::UnknownAuthority);
        }
        // A list has its issuer without the name's outer header.
        let mut of_issuer = lists.iter().filter(|list| leaf.issuer().as_raw().ends_with(list.issuer()));
        let is_revoked = of_issuer.any(|list| !matches!(list.find_serial(leaf.raw_serial()), Ok(None)));
        if leaf.validity().is_valid() && !is_revoked { Ok(()) } else { Err(Fault::Invalid) }
    }
}
