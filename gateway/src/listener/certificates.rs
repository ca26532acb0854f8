//! The certificates that clients are offered, chosen by the name that they ask for.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tidegate_proto::{
    Certificate, CertificateListing, Listener, Private, Route, RouteId, SharedText, Update,
};
use x509_parser::extensions::GeneralName;

use crate::host::{key, keys_for};

/// For each listener and host key, the candidates in order of preference.
type Index = HashMap<Listener, HashMap<String, Vec<Arc<Parsed>>>>;

/// Only new handshakes see a change, so it drops no connection.
#[derive(Debug, Default)]
pub(crate) struct Certificates {
    index: ArcSwap<Index>,
    store: Mutex<Store>,
}

#[derive(Debug, Default)]
struct Store {
    by_route: BTreeMap<RouteId, Vec<Configured>>,
    /// The last good certificate of each source that a route still names.
    by_source: BTreeMap<String, Arc<Parsed>>,
}

/// A certificate as a route names it.
#[derive(Debug, PartialEq)]
struct Configured {
    certificate: Certificate,
    /// Its chain and key, unless its source is missing or not valid.
    pem: Option<SharedText>,
    /// When the route's object was created.
    created: i64,
}

#[derive(Debug)]
struct Parsed {
    source: String,
    pem: SharedText,
    key: Arc<CertifiedKey>,
    /// The keys of the names that it is valid for.
    names: Vec<String>,
    expires: i64,
}

#[derive(Debug)]
struct Resolver {
    certificates: Arc<Certificates>,
    listener: Listener,
}

impl Certificates {
    pub(crate) fn apply(&self, update: &Update) {
        let mut store = self.store.lock();
        let mut has_changed = update.complete;
        if update.complete {
            store.by_route.clear();
        }
        for (id, route) in &update.routes {
            let configured = route.as_ref().map(Configured::list).unwrap_or_default();
            has_changed |= store.by_route.remove(id).unwrap_or_default() != configured;
            if !configured.is_empty() {
                store.by_route.insert(id.clone(), configured);
            }
        }
        if has_changed {
            self.index.store(Arc::new(store.build_index()));
        }
    }

    /// When the certificate of each source expires, in seconds since 1970.
    pub(crate) fn expiries(&self) -> Vec<(String, i64)> {
        self.store.lock().by_source.iter().map(|(source, parsed)| (source.clone(), parsed.expires)).collect()
    }

    /// The certificate that a client which asks for `host` is offered.
    pub(crate) fn describe(&self, listener: Listener, host: &str) -> Option<CertificateListing> {
        let chosen = self.choose(listener, host)?;
        Some(CertificateListing::new(chosen.source.clone(), chosen.expires, chosen.is_valid_for(host)))
    }

    /// The most specific candidate that is valid for the name or, failing that, the most specific of all.
    fn choose(&self, listener: Listener, host: &str) -> Option<Arc<Parsed>> {
        let index = self.index.load();
        let by_name = index.get(&listener)?;
        let candidates = || keys_for(listener, host).filter_map(|key| by_name.get(key)).flatten();
        candidates().find(|parsed| parsed.is_valid_for(host)).or_else(|| candidates().next()).cloned()
    }

    pub(super) fn resolver(self: &Arc<Self>, listener: Listener) -> Arc<dyn ResolvesServerCert> {
        Arc::new(Resolver { certificates: self.clone(), listener })
    }
}

impl Store {
    /// A certificate that a route gives for a name is preferred to one that merely covers it, and then the older is.
    fn build_index(&mut self) -> Index {
        let mut all: Vec<_> = self.by_route.values().flatten().collect();
        all.sort_by_key(|configured| (configured.certificate.names.is_empty(), configured.created));
        let mut previous = std::mem::take(&mut self.by_source);
        let mut index = Index::new();
        for Configured { certificate: Certificate { listener, names, source, .. }, pem, .. } in all {
            let last_good = self.by_source.remove(source).or_else(|| previous.remove(source));
            let changed = pem.as_ref().filter(|pem| last_good.as_ref().is_none_or(|last| last.pem != **pem));
            let Some(parsed) =
                changed.and_then(|pem| Parsed::from_pem(source, pem)).map(Arc::new).or(last_good)
            else {
                continue;
            };
            let by_name = index.entry(*listener).or_default();
            for name in if names.is_empty() { &parsed.names } else { names } {
                by_name.entry(key(name).into()).or_default().push(parsed.clone());
            }
            self.by_source.insert(source.clone(), parsed);
        }
        index
    }
}

impl Configured {
    fn list(route: &Route) -> Vec<Self> {
        let configure = |certificate: &Certificate| {
            let pem = match &certificate.pem {
                Some((chain, Private(key))) => {
                    Some(SharedText::new(&certificate.source, &format!("{chain}\n{key}")))
                }
                None => route.pems.get(&certificate.source).cloned(),
            };
            Self { certificate: certificate.clone(), pem, created: route.created }
        };
        route.certificates.iter().map(configure).collect()
    }
}

impl Parsed {
    fn from_pem(source: &str, pem: &SharedText) -> Option<Self> {
        let chain =
            CertificateDer::pem_slice_iter(pem.text().as_bytes()).collect::<Result<Vec<_>, _>>().ok()?;
        let (_, leaf) = x509_parser::parse_x509_certificate(chain.first()?).ok()?;
        let extension = leaf.subject_alternative_name().ok()?;
        let names = extension.iter().flat_map(|extension| &extension.value.general_names);
        let names = names.filter_map(|name| match name {
            GeneralName::DNSName(name) => Some(key(name).to_ascii_lowercase()),
            _ => None,
        });
        let (names, expires) = (names.collect(), leaf.validity().not_after.timestamp());
        let private = PrivateKeyDer::from_pem_slice(pem.text().as_bytes()).ok()?;
        let key = CertifiedKey::from_der(chain, private, CryptoProvider::get_default()?).ok()?;
        Some(Self { source: source.into(), pem: pem.clone(), key: Arc::new(key), names, expires })
    }

    /// A certificate's wildcard covers one label, as that of an Ingress on the public listener does.
    fn is_valid_for(&self, host: &str) -> bool {
        keys_for(Listener::Public, host).any(|key| self.names.iter().any(|name| name == key))
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let chosen = self.certificates.choose(self.listener, hello.server_name().unwrap_or_default())?;
        Some(chosen.key.clone())
    }
}
