//! The certificate authority: creating it, renewing it, storing it in a Secret, and signing with it.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const DAY: SignedDuration = SignedDuration::from_hours(24);
const LIFETIME: SignedDuration = SignedDuration::from_hours(24 * 3650);
const RENEW_BEFORE: SignedDuration = SignedDuration::from_hours(24 * 365);

const CERTIFICATE: &str = "ca.crt";
const KEY: &str = "ca.key";
/// The time of issue. It is stored beside the certificate, so that reading it needs no X.509 parser.
const ISSUED: &str = "issued";

pub(crate) struct CertificateAuthority {
    pub(super) pem: String,
    pub(super) der: CertificateDer<'static>,
    key: KeyPair,
    issued: Timestamp,
}

impl CertificateAuthority {
    pub fn generate(now: Timestamp) -> Result<Self, rcgen::Error> {
        Self::with_key(KeyPair::generate()?, now)
    }

    pub fn renew(self, now: Timestamp) -> Result<Self, rcgen::Error> {
        Self::with_key(self.key, now)
    }

    pub fn needs_renewal(&self, now: Timestamp) -> bool {
        now.duration_since(self.issued) > LIFETIME - RENEW_BEFORE
    }

    /// The authority in `secret`, unless a part is missing or the key is not the certificate's.
    pub fn from_secret(secret: &Secret) -> Option<Self> {
        let text = |name: &str| str::from_utf8(&secret.data.as_ref()?.get(name)?.0).ok();
        let (pem, key) = (text(CERTIFICATE)?, KeyPair::from_pem(text(KEY)?).ok()?);
        let der = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;
        let issued = text(ISSUED)?.parse().ok()?;
        let belong_together =
            der.windows(key.public_key_raw().len()).any(|part| part == key.public_key_raw());
        belong_together.then(|| Self { pem: pem.into(), der, key, issued })
    }

    pub fn store_in(&self, secret: Secret) -> Secret {
        let parts = [
            (CERTIFICATE, self.pem.clone()),
            (KEY, self.key.serialize_pem()),
            (ISSUED, self.issued.to_string()),
        ];
        Secret {
            data: Some(parts.map(|(name, text)| (name.into(), ByteString(text.into()))).into()),
            ..secret
        }
    }

    /// Generates a key and its certificate, which is valid for serving `names` and as a client of other scalers.
    pub(super) fn sign(
        &self,
        names: Vec<String>,
    ) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>), rcgen::Error> {
        let mut params = with_validity(CertificateParams::new(names)?, self.issued);
        params.distinguished_name.push(DnType::CommonName, "Tidegate scaler");
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &Issuer::new(authority_params(self.issued), &self.key))?;
        Ok((certificate.into(), key.into()))
    }

    fn with_key(key: KeyPair, issued: Timestamp) -> Result<Self, rcgen::Error> {
        let certificate = authority_params(issued).self_signed(&key)?;
        Ok(Self { pem: certificate.pem(), der: certificate.into(), key, issued })
    }
}

/// The authority's subject must be the same in every release. It becomes the issuer of each pod's certificate, and
/// has to match an authority that an earlier release stored.
fn authority_params(issued: Timestamp) -> CertificateParams {
    let mut params = with_validity(CertificateParams::default(), issued);
    params.distinguished_name.push(DnType::CommonName, "Tidegate authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

/// Sets the validity period. It starts a day early, to allow for clocks that are behind.
fn with_validity(mut params: CertificateParams, issued: Timestamp) -> CertificateParams {
    let midnight = |offset: SignedDuration| {
        let date = issued.checked_add(offset).unwrap_or(issued).to_zoned(TimeZone::UTC).date();
        rcgen::date_time_ymd(date.year().into(), date.month().unsigned_abs(), date.day().unsigned_abs())
    };
    params.not_before = midnight(-DAY);
    params.not_after = midnight(LIFETIME);
    params
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renewal_is_due_a_year_before_expiry() {
        let now = Timestamp::now();
        let stored = CertificateAuthority::generate(now).unwrap().store_in(Secret::default());
        let authority = CertificateAuthority::from_secret(&stored).unwrap();
        assert!(!authority.needs_renewal(now + DAY * 3284));
        assert!(authority.needs_renewal(now + DAY * 3286));
    }

    #[test]
    fn a_damaged_secret_holds_no_authority() {
        let stored = || CertificateAuthority::generate(Timestamp::now()).unwrap().store_in(Secret::default());
        let other_key = stored().data.unwrap().remove(KEY).unwrap();
        for (part, value) in
            [(KEY, other_key), (CERTIFICATE, ByteString(vec![0xff])), (ISSUED, ByteString::default())]
        {
            let mut secret = stored();
            secret.data.as_mut().unwrap().insert(part.into(), value);
            assert!(CertificateAuthority::from_secret(&secret).is_none(), "{part}");
        }
    }
}
