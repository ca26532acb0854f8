//! Large text that many rules use: password files, certificates and certificate authorities.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Filter, Forwarding, Route, Rule, SharedId, Trust};

/// A handle to text that is kept and sent once, however many rules use it.
///
/// Only its id is serialized: an [`Encoder`](crate::Encoder) sends the text, and a
/// [`Decoder`](crate::Decoder) puts it back. The id changes with the text, so handles are compared by id.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
#[non_exhaustive]
pub struct SharedText {
    pub(crate) id: SharedId,
    #[serde(skip)]
    pub(crate) text: Arc<str>,
}

impl SharedText {
    /// `origin` names where the text is kept. It is part of the id, so that a tenant who finds a collision of
    /// the hash cannot replace another tenant's text.
    pub fn new(origin: &str, text: &str) -> Self {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(text);
        Self { id: SharedId::new(format!("{origin}@{hash:016x}")), text: text.into() }
    }

    /// Its identity.
    pub fn id(&self) -> &SharedId {
        &self.id
    }

    /// The text, which must stay out of logs.
    pub fn text(&self) -> &str {
        &self.text
    }
}

impl PartialEq for SharedText {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for SharedText {}

impl Hash for SharedText {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl fmt::Debug for SharedText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
    }
}

/// Calls `visit` with every handle in the route.
pub(crate) fn visit_route(route: &mut Route, visit: &mut impl FnMut(&mut SharedText)) {
    for pem in route.pems.values_mut() {
        visit(pem);
    }
    for rule in route.hosts.iter_mut().flat_map(|host| &mut host.rules) {
        visit_rule(rule, visit);
    }
}

fn visit_rule(rule: &mut Rule, visit: &mut impl FnMut(&mut SharedText)) {
    for (_, branch) in &mut rule.branches {
        visit_rule(branch, visit);
    }
    for filter in &mut rule.filters {
        match filter {
            Filter::PasswordFile { users, .. } => visit(users),
            Filter::Mirror(mirror) => visit_forwarding(&mut mirror.forwarding, visit),
            _ => {}
        }
    }
    visit_forwarding(&mut rule.forwarding, visit);
}

fn visit_forwarding(forwarding: &mut Forwarding, visit: &mut impl FnMut(&mut SharedText)) {
    if let Some(Trust::Bundles(bundles)) = forwarding.tls.as_mut().map(|tls| &mut tls.trust) {
        for bundle in bundles {
            visit(bundle);
        }
    }
}
