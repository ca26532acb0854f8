//! The Secrets and ConfigMaps that routes refer to, and the certificates, CA bundles and passwords in them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::OnceLock;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use rustls::client::verify_server_name;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use tidegate_proto::{Private, SharedText};

use crate::value::{self, Parsed};
use crate::{Key, htpasswd};

/// Limits the size of a certificate, because every gateway keeps every one in memory. Real chains are far smaller.
const MAX_PEM_BYTES: usize = 64 << 10;

/// Where a [`SecretData`] is read from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// A Secret.
    Secret(Key),
    /// A ConfigMap.
    ConfigMap(Key),
    /// A folder whose files stand for a Secret's keys. Only the settings can name one.
    Folder(PathBuf),
    /// A name in the DNS. Its addresses stand for a Secret's keys, and it does not exist while it has never had any.
    Dns(String),
    /// One of Tidegate's own [records of ACME](crate::acme), by its name.
    Acme(String),
}

/// The contents of a [`Source`]. Each error message completes a sentence that starts with the source's name.
#[derive(Clone, Default)]
pub struct SecretData {
    /// `None` if the source does not exist.
    entries: Option<BTreeMap<String, String>>,
    certificate: OnceLock<Result<(String, Private), String>>,
    // Each of these is parsed once, however many routes use it.
    shared_certificate: CachedText,
    shared_authorities: CachedText,
    password_file: CachedText,
    password_map: CachedText,
    shared_entries: OnceLock<BTreeMap<String, CachedText>>,
}

type CachedText = OnceLock<Result<SharedText, String>>;

impl Source {
    pub(crate) fn parse(text: &str) -> Parsed<Self> {
        if text.starts_with(['/', '.']) {
            return Ok(Self::Folder(text.into()));
        }
        let expected =
            "a Secret as namespace/name or, with `tidegate run`, a folder that starts with / or ./";
        value::qualified_name(text).map(Self::Secret).map_err(|_| expected.into())
    }

    /// The source's name, without its kind.
    pub fn name(&self) -> String {
        match self {
            Self::Secret(key) | Self::ConfigMap(key) => key.to_string(),
            Self::Folder(path) => path.display().to_string(),
            Self::Dns(name) | Self::Acme(name) => name.clone(),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::Secret(_) => "Secret",
            Self::ConfigMap(_) => "ConfigMap",
            Self::Folder(_) => "Folder",
            Self::Dns(_) => "Host",
            Self::Acme(_) => "Record",
        };
        write!(f, "{kind} {}", self.name())
    }
}

impl SecretData {
    /// The keys that hold a certificate chain and its private key: first in a TLS Secret, then in a certbot folder.
    pub const CERTIFICATE_KEYS: [[&str; 2]; 2] = [["tls.crt", "tls.key"], ["fullchain.pem", "privkey.pem"]];

    /// Wraps a source's entries. `None` means that the source does not exist.
    pub fn new(entries: Option<BTreeMap<String, String>>) -> Self {
        Self { entries, ..Self::default() }
    }

    /// Reads the entries of a Secret. `None` means that the Secret does not exist.
    pub fn from_secret(secret: Option<&Secret>) -> Self {
        let text = |(key, bytes): (&String, &ByteString)| {
            (key.clone(), String::from_utf8_lossy(&bytes.0).into_owned())
        };
        Self::new(secret.map(|secret| secret.data.iter().flatten().map(text).collect()))
    }

    /// All of its keys and values.
    pub fn entries(&self) -> Result<&BTreeMap<String, String>, String> {
        self.entries.as_ref().ok_or_else(|| "does not exist; create it".into())
    }

    /// The value of one key.
    pub fn entry(&self, key: &str) -> Result<&str, String> {
        self.entries()?.get(key).map(String::as_str).ok_or_else(|| format!("has no key {key}; add it"))
    }

    /// [`Self::entry`] as a text that routes can share. `source` is where this data was read from.
    pub fn shared_entry(&self, source: &Source, key: &str) -> Result<SharedText, String> {
        let (entries, value) = (self.entries()?, self.entry(key)?);
        let caches = self
            .shared_entries
            .get_or_init(|| entries.keys().map(|key| (key.clone(), OnceLock::new())).collect());
        cached(&caches[key], source, || Ok(value.into()))
    }

    /// The certificate chain and its private key, as PEM, once they are checked to belong together.
    pub fn certificate(&self) -> Result<&(String, Private), &String> {
        self.certificate.get_or_init(|| self.read_certificate()).as_ref()
    }

    /// Whether it holds a certificate that is valid for this host, be it expired or not.
    pub fn covers(&self, host: &str) -> bool {
        let Ok((chain, _)) = self.certificate() else { return false };
        let is_valid_for = |leaf: &CertificateDer| {
            let parsed = ParsedCertificate::try_from(leaf).ok()?;
            verify_server_name(&parsed, &ServerName::try_from(host).ok()?).ok()
        };
        certificates(chain).first().and_then(is_valid_for).is_some()
    }

    /// The CA bundle under `ca.crt`.
    pub fn authorities(&self) -> Result<&str, String> {
        let pem = self.entry("ca.crt")?;
        let (usable, _) = rustls::RootCertStore::empty().add_parsable_certificates(certificates(pem));
        if usable > 0 {
            Ok(pem)
        } else {
            Err("has no certificate under ca.crt; put one there, as PEM".into())
        }
    }

    /// [`Self::certificate`] as one text that routes can share. `source` is where this data was read from.
    pub fn shared_certificate(&self, source: &Source) -> Result<SharedText, String> {
        cached(&self.shared_certificate, source, || {
            let (chain, Private(key)) = self.certificate()?;
            Ok(format!("{chain}\n{key}"))
        })
    }

    /// [`Self::authorities`] as a text that routes can share.
    pub fn shared_authorities(&self, source: &Source) -> Result<SharedText, String> {
        cached(&self.shared_authorities, source, || self.authorities().map(String::from))
    }

    /// The users and their password hashes. They are read from the htpasswd file under the key `auth` or, with
    /// `is_map`, from one key for each user.
    pub fn passwords(&self, source: &Source, is_map: bool) -> Result<SharedText, String> {
        if is_map {
            let users = self.entries()?.iter().map(|(name, hash)| (name.as_str(), hash.trim()));
            cached(&self.password_map, source, || htpasswd::render(users))
        } else {
            cached(&self.password_file, source, || htpasswd::render(htpasswd::parse(self.entry("auth")?)))
        }
    }

    fn read_certificate(&self) -> Result<(String, Private), String> {
        let [secret_keys, other] = Self::CERTIFICATE_KEYS;
        let [chain_key, private_key_key] = if self.entry(other[0]).is_ok() { other } else { secret_keys };
        let (pem, key) = (self.entry(chain_key)?, self.entry(private_key_key)?);
        let chain = certificates(pem);
        if chain.is_empty() || pem.len() + key.len() > MAX_PEM_BYTES {
            return Err(format!(
                "has no usable certificate under {chain_key}; put a chain there, as PEM of up to 64 KiB"
            ));
        }
        let private = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| {
            format!("has no private key under {private_key_key}; put one there, as PEM with no password")
        })?;
        let provider = CryptoProvider::get_default().ok_or("cannot be checked without cryptography")?;
        CertifiedKey::from_der(chain, private, provider).map_err(|error| {
            format!("has a certificate and a key that cannot be used together ({error}); issue it again")
        })?;
        Ok((pem.into(), Private(key.into())))
    }
}

impl PartialEq for SecretData {
    fn eq(&self, other: &Self) -> bool {
        self.entries == other.entries
    }
}

/// Prints only the keys, because the values are secret.
impl fmt::Debug for SecretData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.entries.iter().flat_map(BTreeMap::keys)).finish()
    }
}

fn cached(
    cache: &CachedText,
    source: &Source,
    read: impl FnOnce() -> Result<String, String>,
) -> Result<SharedText, String> {
    cache.get_or_init(|| Ok(SharedText::new(&source.to_string(), &read()?))).clone()
}

/// Parses the certificates in `pem`. Returns none at all if any of them is malformed.
fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().unwrap_or_default()
}
