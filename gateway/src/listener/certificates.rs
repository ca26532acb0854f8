//! The certificates that clients are offered, chosen by the name that they ask for.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tidegate_proto::{Certificate, Listener, Private, Route, RouteId, SharedText, Update};
use x509_parser::extensions::GeneralName;

use crate::router::table::{key, keys_for};

type Offers = HashMap<Listener, HashMap<String, Vec<Arc<Loaded>>>>;

/// A connection keeps the certificate that it began with, so a change drops none.
#[derive(Debug, Default)]
pub(crate) struct Certificates {
    offers: ArcSwap<Offers>,
    stock: Mutex<Stock>,
}

#[derive(Debug, Default)]
struct Stock {
    routes: BTreeMap<RouteId, (i64, Vec<Offer>)>,
    /// The last good certificate of each source that a route still names.
    loaded: BTreeMap<String, Arc<Loaded>>,
}

/// A certificate of a route, with its chain and key if it has them.
type Offer = (Certificate, Option<SharedText>);

#[derive(Debug)]
struct Loaded {
    pem: SharedText,
    key: Arc<CertifiedKey>,
    /// The names that it lists, as [`key`] gives them.
    names: Vec<String>,
    expires: i64,
}

#[derive(Debug)]
struct Resolver(Arc<Certificates>, Listener);

impl Certificates {
    pub(crate) fn apply(&self, update: &Update) {
        let mut stock = self.stock.lock();
        let mut changed = update.complete;
        if update.complete {
            stock.routes.clear();
        }
        for (id, route) in &update.routes {
            let new = route
                .iter()
                .find(|it| !it.certificates.is_empty())
                .map(|route| (route.created, route.certificates.iter().map(|it| offer(route, it)).collect()));
            changed |= stock.routes.remove(id) != new;
            stock.routes.extend(new.map(|new| (id.clone(), new)));
        }
        if changed {
            self.offers.store(Arc::new(stock.offers()));
        }
    }

    /// When the certificate of each source expires, in seconds since 1970.
    pub(crate) fn expiries(&self) -> Vec<(String, i64)> {
        self.stock.lock().loaded.iter().map(|(source, loaded)| (source.clone(), loaded.expires)).collect()
    }

    pub(crate) fn config(self: &Arc<Self>, listener: Listener) -> io::Result<Arc<ServerConfig>> {
        let provider =
            CryptoProvider::get_default().ok_or_else(|| io::Error::other("no cryptography is installed"))?;
        let builder =
            ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
        let resolver = Arc::new(Resolver(self.clone(), listener));
        let mut config =
            builder.map_err(io::Error::other)?.with_no_client_auth().with_cert_resolver(resolver);
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config))
    }
}

impl Stock {
    /// For each name, those that were given for it come before those that merely list it, and the older first.
    fn offers(&mut self) -> Offers {
        let mut all: Vec<_> =
            self.routes.values().flat_map(|(created, all)| all.iter().map(move |it| (created, it))).collect();
        all.sort_by_key(|(created, (certificate, _))| (certificate.names.is_empty(), *created));
        let (mut before, mut offers) = (std::mem::take(&mut self.loaded), Offers::new());
        for (_, (Certificate { listener, names, source, .. }, pem)) in all {
            let last = self.loaded.remove(source).or_else(|| before.remove(source));
            let new = pem.as_ref().filter(|pem| last.as_ref().is_none_or(|last| last.pem != **pem));
            let Some(loaded) = new.and_then(Loaded::read).map(Arc::new).or(last) else { continue };
            for name in if names.is_empty() { &loaded.names } else { names } {
                offers
                    .entry(*listener)
                    .or_default()
                    .entry(key(name).into())
                    .or_default()
                    .push(loaded.clone());
            }
            self.loaded.insert(source.clone(), loaded);
        }
        offers
    }
}

fn offer(route: &Route, certificate: &Certificate) -> Offer {
    let Certificate { source, pem, .. } = certificate;
    let inline =
        pem.as_ref().map(|(chain, Private(key))| SharedText::new(source, &format!("{chain}\n{key}")));
    (certificate.clone(), inline.or_else(|| route.pems.get(source).cloned()))
}

impl Loaded {
    fn read(pem: &SharedText) -> Option<Self> {
        let chain =
            CertificateDer::pem_slice_iter(pem.text().as_bytes()).collect::<Result<Vec<_>, _>>().ok()?;
        let (_, leaf) = x509_parser::parse_x509_certificate(chain.first()?).ok()?;
        let listed = leaf.subject_alternative_name().ok()?.into_iter().flat_map(|it| &it.value.general_names);
        let names = listed.filter_map(|name| match name {
            GeneralName::DNSName(name) => Some(key(name).to_ascii_lowercase()),
            _ => None,
        });
        let (names, expires) = (names.collect(), leaf.validity().not_after.timestamp());
        let private = PrivateKeyDer::from_pem_slice(pem.text().as_bytes()).ok()?;
        let key = CertifiedKey::from_der(chain, private, CryptoProvider::get_default()?).ok()?;
        Some(Self { pem: pem.clone(), key: Arc::new(key), names, expires })
    }
}

impl ResolvesServerCert for Resolver {
    /// The closest offer that is valid for the name or, failing that, the closest of all.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (Self(certificates, listener), name) = (self, hello.server_name().unwrap_or_default());
        let offers = certificates.offers.load();
        let offers = offers.get(listener)?;
        let candidates = || keys_for(*listener, name).filter_map(|key| offers.get(key)).flatten();
        let is_valid = |it: &&Arc<Loaded>| {
            keys_for(Listener::Public, name).any(|key| it.names.iter().any(|it| it == key))
        };
        candidates().find(is_valid).or_else(|| candidates().next()).map(|it| it.key.clone())
    }
}
