//! Large text that many rules use: password files, certificates and certificate authorities.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ids::SharedId;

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
